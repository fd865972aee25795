-- Stands before each of Weir's scripts, and gives it a Redis that runs on the simulator's time.
--
-- A key's deadline in virtual milliseconds is kept as its real deadline in seconds. Redis then never expires it, but
-- keeps, clears and replaces it by its own rules.
local real, micros, used_percent, shards = redis, tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local now = math.floor(micros / 1000)

local declared = {}
for _, key in ipairs(KEYS) do
  declared[key] = true
  local deadline = real.call('EXPIRETIME', key)
  if deadline >= 0 and now > deadline then real.call('DEL', key) end
end

local keyless, timed = {}, {}

function keyless.TIME()
  return { tostring(math.floor(micros / 1e6)), tostring(micros % 1e6) }
end

function keyless.INFO(section)
  if section == 'server' then return 'run_id:5eed\r\n' end
  return '# Memory\r\nused_memory:' .. used_percent * 1e7 .. '\r\nmaxmemory:1000000000\r\n'
end

function keyless.CLUSTER(...)
  if shards == 1 then return real.pcall('CLUSTER', ...) end
  local ranges = {}
  for shard = 1, shards do
    local first, following = math.ceil((shard - 1) * 16384 / shards), math.ceil(shard * 16384 / shards)
    ranges[shard] = { first, following - 1, { 'shard', shard } }
  end
  return ranges
end

-- In one page and in order, so that a seed always gives the same history. Every shard lists all keys.
function keyless.SCAN(_, _, pattern)
  local keys = real.call('KEYS', pattern)
  table.sort(keys)
  return { '0', keys }
end

function timed.SET(key, value, ...)
  local options = { ... }
  for index, option in ipairs(options) do
    assert(option ~= 'EXAT' and option ~= 'PXAT', 'the simulator lacks this option of SET')
    if option == 'PX' or option == 'EX' then
      assert(tonumber(options[index + 1]) > 0, 'invalid expire time')
      options[index + 1] = now + options[index + 1] * (option == 'EX' and 1000 or 1)
      options[index] = 'EXAT'
    end
  end
  return real.pcall('SET', key, value, unpack(options))
end

function timed.PEXPIRE(key, lifetime)
  return real.pcall('EXPIREAT', key, tonumber(lifetime) > 0 and now + lifetime or 0)
end

function timed.PTTL(key)
  local deadline = real.call('EXPIRETIME', key)
  return deadline < 0 and deadline or deadline - now
end

-- A full Redis refuses a write that needs memory, unless the script has written already.
local NEEDS_MEMORY = {
  SET = true, SETBIT = true, SETRANGE = true, HSET = true, HINCRBY = true, ZADD = true, ZINCRBY = true,
  DEL = false, UNLINK = false, PEXPIRE = false, HDEL = false, ZREM = false, ZREMRANGEBYSCORE = false,
  ZREMRANGEBYRANK = false,
}
local has_written = false

local function protected_call(name, ...)
  if keyless[name] then return keyless[name](...) end
  assert(declared[...], name .. ' on a key that the script was not given')
  assert(timed[name] or not (name:find('EXPIRE') or name:find('TTL')), 'the simulator lacks ' .. name)
  if NEEDS_MEMORY[name] and used_percent >= 100 and not has_written then
    return { err = "OOM command not allowed when used memory > 'maxmemory'." }
  end
  has_written = has_written or NEEDS_MEMORY[name] ~= nil
  if timed[name] then return timed[name](...) end
  return real.pcall(name, ...)
end

local function call(...)
  local reply = protected_call(...)
  if type(reply) == 'table' and reply.err then error(reply.err) end
  return reply
end

-- luacheck: ignore 211/redis 211/ARGV
local redis = setmetatable({ call = call, pcall = protected_call }, { __index = real })
local ARGV = { unpack(ARGV, 4) }
