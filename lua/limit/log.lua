-- Sliding logs and concurrency slots: a sorted set with a member for each unit, which counts for `period`.
--
-- A member is the worker's nonce, the charge's serial and the unit's number, so adding it again renews a slot
-- and leaves a log as it was.
local now, id, nonce = ...
local CONCURRENCY = 6
local call = redis.call
-- The largest count of a sliding log.
local MAX_LOG = 10000
local log = { has_members = true }

local function member(c, unit)
  return nonce .. struct.pack('>I6I2', c.serial, unit)
end

local function until_gone(c, rank)
  local score = call('ZRANGE', c.key, rank, rank, 'WITHSCORES')[2]
  return score and math.min(score + c.period - now, 2 ^ 52) or 0
end

-- A key of another type is damaged. It counts as empty, and the next charge replaces it.
local function count_members(c)
  local size = redis.pcall('ZCARD', c.key)
  c.is_damaged = type(size) ~= 'number'
  return c.is_damaged and 0 or size
end

function log.load(c)
  c.used, c.is_renewed = count_members(c), false
  if c.used > 0 then
    c.used = c.used - call('ZREMRANGEBYSCORE', c.key, '-inf', now - c.period)
  end
end

-- `held` units of this charge are there already. Debt beyond the capacity would block no longer.
function log.add(c, amount, held)
  if c.is_damaged then
    c.is_damaged = false
    call('UNLINK', c.key)
  end
  for unit = held + 1, math.min(held + amount, c.capacity) do
    c.used, c.is_renewed = c.used + call('ZADD', c.key, id == CONCURRENCY and 'GT' or 'NX', now, member(c, unit)), true
  end
  return held + amount
end

function log.undo(c, amount, _, held)
  for unit = held - amount + 1, c.is_damaged and 0 or held do
    c.used = c.used - call('ZREM', c.key, member(c, unit))
  end
end

function log.wait(c)
  return until_gone(c, c.amount - c.capacity - 1)
end

function log.until_full(c)
  return c.is_renewed and c.period or c.used > 0 and until_gone(c, -1) or 0
end

function log.save(c)
  return c.period
end

-- Defines what only plans.lua calls. Every run creates its functions anew, and most runs need none of these.
function log.extend()
  -- Loads a shared log, and removes nothing: a member older than this plan's period may count in another.
  -- While a former `slot_ttl` has a snapshot, its slots may be renewed that rarely, so all members count.
  function log.load_shared(c, has_snapshots)
    local size = count_members(c)
    local low, high = 0, id == CONCURRENCY and has_snapshots and 0 or size
    while low < high do
      local rank = low == 0 and 0 or math.floor((low + high) / 2)
      if until_gone(c, rank) > 0 then
        high = rank
      else
        low = rank + 1
      end
    end
    for _, level in ipairs(c.levels) do
      level.used = size - low
    end
  end

  -- Removes the members that none of the plans counts. The margin is for charges that may still be refunded.
  function log.trim(c, has_snapshots)
    local period, capacity = 0, has_snapshots and MAX_LOG or 0
    for _, level in ipairs(c.levels) do
      period, capacity = math.max(period, level.period), math.max(capacity, level.capacity)
    end
    if c.is_damaged then
      return
    elseif not has_snapshots then
      call('ZREMRANGEBYSCORE', c.key, '-inf', now - period)
    end
    if id ~= CONCURRENCY then
      call('ZREMRANGEBYRANK', c.key, 0, -1 - capacity - (c.is_settled and MAX_LOG or capacity + 64))
    end
  end

  -- Removes the oldest members that this plan counts and, if they are fewer than `amount`, the newest before them.
  function log.grant(c, amount)
    if not c.is_damaged then
      amount = math.min(amount, 2 * MAX_LOG)
      local first = -math.max(c.used, amount)
      call('ZREMRANGEBYRANK', c.key, first, first + amount - 1)
      c.used = math.max(0, c.used - amount)
    end
  end

  -- All plans read the same members.
  function log.add_shared() end
  function log.undo_shared() end

  log.get_retention = log.until_full
end

return log
