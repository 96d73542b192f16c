-- Requests for wrk, each about a unit or a decision that has not been used yet.
-- Arguments: the kind of load, the experiment, a number that differs between runs, and a detail.
local kind, experiment, run, detail
local serial = 0

-- The file stays one string. As a list, each garbage collection would walk it, on Redis's core.
local text, position = '', 1
local function line()
  local stop = string.find(text, '\n', position, true)
  local found = string.sub(text, position, stop - 1)
  position = stop < #text and stop + 1 or 1
  return found
end

local function unit()
  serial = serial + 1
  return string.format('"unit_id":"%08x-7e57-4000-a000-%012x"', run, serial)
end

local function post(name, route, body)
  local path = '/v1/experiments/' .. name .. '/' .. route
  return wrk.format('POST', path, {['Content-Type'] = 'application/json'}, body)
end

local loads = {}

function loads.choose() return post(experiment, 'choose', '{' .. unit() .. '}') end

function loads.batch()
  local requests = {}
  for i = 1, 100 do requests[i] = '{' .. unit() .. '}' end
  return post(experiment, 'choose-batch', '{"requests":[' .. table.concat(requests, ',') .. ']}')
end

-- `detail` experiments in turn.
function loads.many() return post(experiment .. serial % detail, 'choose', '{' .. unit() .. '}') end

-- `detail` is a file with one eligible set on each line.
function loads.eligible()
  local body = '{' .. unit() .. ',"eligible":' .. line() .. '}'
  return post(experiment, 'choose', body)
end

-- `detail` is a file with one object of segment values on each line.
function loads.segments()
  return post(experiment, 'choose', '{' .. unit() .. ',"segments":' .. line() .. '}')
end

-- `detail` is a file with one decision id on each line.
function loads.reward()
  return post(experiment, 'reward', '{"decision_id":"' .. line() .. '"}')
end

function loads.valued_reward()
  return post(experiment, 'reward', '{"decision_id":"' .. line() .. '","value":12.5,"event_id":"e"}')
end

function init(arguments)
  kind, experiment, run, detail = arguments[1], arguments[2], tonumber(arguments[3]), arguments[4]
  if kind == 'eligible' or kind == 'segments' or string.find(kind, 'reward') then
    text = io.open(detail):read('*a') .. '\n'
  end
end

function request() return loads[kind]() end

function done(summary, latency)
  io.write(string.format('\nRESULT %d %d %d\n', summary.duration, latency:percentile(50),
    latency:percentile(99)))
end
