-- Every member of the rankings in KEYS, each with its count.
local counts = {}
for _, key in ipairs(KEYS) do
  local ranking = redis.call('ZRANGE', key, 0, -1, 'WITHSCORES')
  for index = 1, #ranking, 2 do
    counts[#counts + 1] = { ranking[index], tonumber(ranking[index + 1]) }
  end
end
return counts
