-- wrk's script. Its arguments: a request with %s where the key goes, the order of the keys, their count, and a seed.

local ZIPF_DRAWS = 200000

local template, seed, requests
local sent = 0

local function zipf(count)
  local cumulative, drawn = { [0] = 0 }, {}
  for rank = 1, count do
    cumulative[rank] = cumulative[rank - 1] + 1 / rank
  end
  for draw = 1, ZIPF_DRAWS do
    local point, low, high = math.random() * cumulative[count], 1, count
    while low < high do
      local middle = math.floor((low + high) / 2)
      if cumulative[middle] < point then
        low = middle + 1
      else
        high = middle
      end
    end
    drawn[draw] = template:format(low)
  end
  return drawn
end

-- Requests are made before the clock starts, so that the generator takes little of the CPU.
function init(args)
  local order, count = args[2], tonumber(args[3])
  template, seed = args[1], tonumber(args[4])
  math.randomseed(seed)
  if order == "zipf" then
    requests = zipf(count)
  elseif order == "in-turn" then
    requests, sent = {}, math.random(count)
    for key = 1, count do
      requests[key] = template:format(key)
    end
  end
end

function request()
  sent = sent + 1
  return requests and requests[sent % #requests + 1] or template:format(seed .. "-" .. sent)
end

function done(summary, latency)
  local errors = summary.errors
  print(
    ('{"requests":%d,"refused":%d,"broken":%d,"bytes":%.0f,"elapsed_us":%d,"p50_us":%d,"p99_us":%d}'):format(
      summary.requests,
      errors.status,
      errors.connect + errors.read + errors.write + errors.timeout,
      summary.bytes,
      summary.duration,
      latency:percentile(50),
      latency:percentile(99)
    )
  )
end
