-- The clock and the figures of the primary that holds KEYS[1], which is not touched.
local time = redis.call('TIME')
return { time[1] * 1000000 + time[2], redis.call('INFO') }
