-- Adds one worker's counts to a minute's ranking, KEYS[1]. KEYS[2] holds the number of that worker's last report,
-- which makes a repeat harmless.
--
-- ARGV: the report's number, how many members to keep, the ranking's life in seconds, then each member and its count.
local number, kept, life = ARGV[1], ARGV[2], ARGV[3]
if tonumber(redis.call('GET', KEYS[2]) or 0) >= tonumber(number) then
  return 0
end
redis.call('SET', KEYS[2], number, 'EX', life)
for index = 4, #ARGV, 2 do
  redis.call('ZINCRBY', KEYS[1], ARGV[index + 1], ARGV[index])
end
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, -kept - 1)
redis.call('PEXPIRE', KEYS[1], life * 1000)
return 1
