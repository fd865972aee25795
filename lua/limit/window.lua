-- Fixed and sliding windows. Windows last `period` before `edge`, and `next_period` from it on.
--
-- Stored: when it was written, when counting began, this window's count and, if it slides, the last one's.
local now, id = ...
local slides = id == 3
local FORMAT, LENGTH = slides and '>I6I6dd' or '>I6I6d', slides and 28 or 20
local MAX_COUNT, MAX_CLOCK_ERROR = 2 ^ 52, 366 * 86400e6
local window = {}

local function weigh(c)
  c.used = c.current + c.previous * math.min(1, (c.ends - now) / c.length)
end

function window.load(c, stored)
  local written, born, current, previous = 0, 0, 0, 0
  if stored and #stored == LENGTH then
    written, born, current, previous = struct.unpack(FORMAT, stored)
    written, born, previous = written * 32, born * 32, slides and previous or 0
    -- A damaged value counts as none. The comparisons are false for NaN.
    if not (written <= now + MAX_CLOCK_ERROR and current * current + previous * previous <= 4 * MAX_COUNT ^ 2) then
      written, born, current, previous = 0, 0, 0, 0
    end
  end
  -- A clock that went back must not open an old window again.
  c.time = math.max(now, written)
  c.length = c.time < c.edge and c.period or c.next_period
  local starts = c.time - (c.time - c.edge) % c.length
  c.ends = starts + c.length
  -- If counting began in the window of the last write, `previous` is from a shorter period, and belongs in that window.
  if written >= starts and born >= starts then
    c.born, c.current, c.previous = born, current + previous, 0
  elseif written >= starts then
    c.born, c.current, c.previous = born, current, previous
  elseif slides and written >= starts - c.length then
    c.born, c.current, c.previous = born, 0, born >= starts - c.length and current + previous or current
  else
    c.born, c.current, c.previous = now, 0, 0
  end
  weigh(c)
end

function window.add(c, amount)
  if c.current + amount > MAX_COUNT then
    amount = MAX_COUNT - c.current
  end
  c.current, c.used = c.current + amount, c.used + amount
  return 0
end

function window.undo(c, amount, charged_at)
  local starts = c.ends - c.length
  if charged_at >= math.max(c.born, starts) then
    c.current = c.current - amount
  elseif slides and charged_at >= math.max(c.born, starts - c.length) then
    c.previous = c.previous - amount
  end
  weigh(c)
end

function window.wait(c)
  local allowed, left = c.capacity - c.amount, c.ends - now
  if not slides then
    return left
  elseif c.current <= allowed then
    return left - c.length * (allowed - c.current) / c.previous
  end
  return left + c.length * (1 - allowed / c.current)
end

function window.until_full(c)
  return c.ends - now + (slides and c.current > 0 and c.length or 0)
end

function window.save(c)
  local lifetime = c.ends - now + (slides and c.length or 0)
  return lifetime, struct.pack(FORMAT, c.time / 32, c.born / 32, c.current, c.previous)
end

-- Defines what only plans.lua calls. Every run creates its functions anew, and most runs need none of these.
function window.extend()
  function window.grant(c, amount)
    window.add(c, -math.min(amount, c.current + MAX_COUNT))
  end

  function window.grant_stored(stored, amount)
    if #stored ~= LENGTH then
      return stored
    end
    local current = math.max(struct.unpack('>d', stored, 13) - amount, -MAX_COUNT)
    return stored:sub(1, 12) .. struct.pack('>d', current) .. stored:sub(21)
  end

  window.add_shared, window.undo_shared, window.get_retention = window.add, window.undo, window.until_full
end

return window
