-- One batch of items: its preconditions, its results, its entry in the event log and its reply.
-- ARGV[2]: a Call. ARGV[3]: the items' log rows as JSON, or '' if no log is kept.
local round = require('round')

local OUTBOX = KEYS[RoundKeys.OUTBOX]
local arguments, rows = cmsgpack.unpack(ARGV[2]), ARGV[3]

-- The items arrive as one array, because cmsgpack would reallocate each item's table as it grew.
local items, values, length = {}, arguments[Call.ITEM_VALUES], arguments[Call.ITEM_LENGTH]
for index = 1, #values / length do
  items[index] = {unpack(values, (index - 1) * length + 1, index * length)}
end

-- Scripts store each item's result at its index in `statuses`, `codes` and `numbers`.
local call = {arguments = arguments, items = items, statuses = {}, codes = {}, numbers = {}}

-- Returns the Result that rejects the whole call, or nil.
function call.check_preconditions()
  if redis.call('HGET', KEYS[RoundKeys.STATE], 'version') ~= round.settings.version then
    return Result.STALE_RECORD
  end
  -- Past the deadline, the callers have been told that nothing was recorded.
  if round.now > arguments[Call.DEADLINE_MS] then return Result.LATE end
end

local function has_backlog_capacity(logged)
  local drained, logged_bytes, drained_bytes =
    unpack(redis.call('HMGET', OUTBOX, 'drained', 'logged_bytes', 'drained_bytes'))
  return logged - (drained or 0) < arguments[Call.BACKLOG_CAP]
    and (logged_bytes or 0) - (drained_bytes or 0) < arguments[Call.BACKLOG_BYTE_CAP]
end

-- Must be called before any write, because scripts do not roll back. The probe is a no-op write:
-- Redis accepts every later write of a script that has written once, even past maxmemory.
local is_writable
function call.is_writable()
  if is_writable == nil then
    local logged = redis.pcall('HINCRBY', OUTBOX, 'logged', '0')
    is_writable = type(logged) == 'number' and (rows == '' or has_backlog_capacity(logged))
  end
  return is_writable
end

-- Returns the packed Reply. `progress` and `replays` are optional.
function call.build_reply(result, progress, replays)
  return cmsgpack.pack({
    [Reply.NOW_MS] = round.now,
    [Reply.STATUSES] = call.statuses,
    [Reply.CODES] = call.codes,
    [Reply.NUMBERS] = call.numbers,
    [Reply.RESULT] = result,
    [Reply.PROGRESS] = progress or false,
    [Reply.REPLAYS] = replays or false,
  })
end

-- Returns the packed Reply of a processed call, and appends it to the event log's stream.
-- `event_count` items have a status in LOGGED_EVENTS.
function call.commit_reply(event_count, progress, replays)
  local reply = call.build_reply(Result.OK, progress, replays)
  if event_count == 0 or rows == '' or not call.is_writable() then return reply end
  local head = {
    [EntryHead.ROUND_NUMBER] = round.settings.round,
    [EntryHead.LAST_SEQUENCE] = redis.call('HINCRBY', OUTBOX, 'logged', round.format_integer(event_count)),
    [EntryHead.LOGGED_BYTES] = redis.call('HINCRBY', OUTBOX, 'logged_bytes', round.format_integer(#rows)),
  }
  redis.call('XADD', KEYS[RoundKeys.LOG], '*', 'head', cmsgpack.pack(head), 'answer', reply, 'rows', rows)
  return reply
end

return call
