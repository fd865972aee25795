-- The log of tag and prefix purges: one sorted set, KEYS[1].
--
-- Each purge is a member, scored by its sequence number. A sequence number is Redis's time in microseconds, raised
-- where needed to keep growing, so that numbers lost in a failover are not handed out again. The lowest member is
-- the header: it names the epoch, and its score is the floor, at or below which purges have been forgotten.
--
-- ARGV: an epoch in case there is no log, the TTL in milliseconds, and then either
--   'read', the reader's epoch, the last sequence number that it has
--   'append', purges...
local key, new_epoch, ttl, operation = KEYS[1], ARGV[1], tonumber(ARGV[2]), ARGV[3]
local CAPACITY, PAGE = 16384, 2048

local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]

local header = redis.pcall('ZRANGE', key, 0, 0, 'WITHSCORES')
if not (header[1] and header[1]:match('^E%x+$')) then
  redis.call('UNLINK', key)
  header = { 'E' .. new_epoch, now }
  redis.call('ZADD', key, now, header[1])
end
if redis.call('PTTL', key) < ttl then redis.call('PEXPIRE', key, ttl + math.floor(ttl / 16)) end
local epoch, floor = header[1]:sub(2), tonumber(header[2])

if operation == 'read' then
  local after = ARGV[4] == epoch and math.max(tonumber(ARGV[5]), floor) or floor
  local purges = redis.call('ZRANGEBYSCORE', key, after + 1, '+inf', 'WITHSCORES', 'LIMIT', 0, PAGE)
  for index = 2, #purges, 2 do purges[index] = tonumber(purges[index]) end
  return { epoch, floor, now, #purges == 2 * PAGE and 1 or 0, purges }
end

local sequence = math.max(now, tonumber(redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2]))
for index = 4, #ARGV do
  sequence = sequence + 1
  -- A full Redis refuses the write. Losing the log purges everything, which includes this.
  if type(redis.pcall('ZADD', key, sequence, ARGV[index])) == 'table' then return redis.call('UNLINK', key) end
end
local excess = redis.call('ZCARD', key) - 1 - CAPACITY
if excess > 0 then
  local last_forgotten = redis.call('ZRANGE', key, excess, excess, 'WITHSCORES')[2]
  redis.call('ZREMRANGEBYRANK', key, 1, excess)
  redis.call('ZADD', key, last_forgotten, header[1])
end
return 1
