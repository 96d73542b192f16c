-- Reads the fields of explore's statistics that changed since a reader's last call.
-- KEYS: RoundKeys. ARGV: empty settings, the reader's sequence, the reader's open cohort.
-- Returns an ExploreChanges.
local round = require('round')
local counts = require('explore_counts')

local COUNTS, CHANGED = KEYS[RoundKeys.COUNTS], KEYS[RoundKeys.CHANGED]
local known_sequence, known_cohort, counters = tonumber(ARGV[2]), tonumber(ARGV[3]), counts.counters
local CHUNK_SIZE = 1000 -- unpack fails at 8,000 values

local function is_delta_complete()
  if known_sequence > counters.sequence or counters.cohort - known_cohort > CHUNK_SIZE then return false end
  if redis.call('ZCARD', CHANGED) < Constant.MAX_CHANGES then return true end
  return tonumber(redis.call('ZRANGE', CHANGED, 0, 0, 'WITHSCORES')[2]) <= known_sequence
end

local is_complete, fields, values, cohort_ends = is_delta_complete(), {}, {}, {}
if is_complete and known_sequence < counters.sequence then
  fields = redis.call('ZRANGE', CHANGED, '(' .. ARGV[2], '+inf', 'BYSCORE')
  for first = 1, #fields, CHUNK_SIZE do
    local last = math.min(first + CHUNK_SIZE - 1, #fields)
    for index, value in ipairs(redis.call('HMGET', COUNTS, unpack(fields, first, last))) do
      values[first + index - 1] = value
    end
  end
end
for cohort = known_cohort, is_complete and counters.cohort - 1 or 0 do
  cohort_ends[#cohort_ends + 1] = tonumber(redis.call('HGET', KEYS[RoundKeys.COUNTERS], 'cohort:' .. cohort) or 0)
end

return cmsgpack.pack({
  [ExploreChanges.NOW_MS] = round.now,
  [ExploreChanges.VERSION] = redis.call('HGET', KEYS[RoundKeys.STATE], 'version'),
  [ExploreChanges.IS_COMPLETE] = is_complete,
  [ExploreChanges.SEQUENCE] = counters.sequence,
  [ExploreChanges.FOLD_COUNT] = counters.fold_count or 0,
  [ExploreChanges.TOTAL] = counters.total,
  [ExploreChanges.PROGRESS] = counts.get_progress(),
  [ExploreChanges.LAST_TRIAL_MS] = counters.last or 0,
  [ExploreChanges.COHORT_ENDS_MS] = cohort_ends,
  [ExploreChanges.FIELDS] = fields,
  [ExploreChanges.VALUES] = values,
})
