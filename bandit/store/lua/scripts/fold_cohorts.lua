-- Moves fields of old cohorts into cohort 0, so that explore's statistics stay bounded.
-- KEYS: RoundKeys. ARGV: empty settings, a Fold. Returns 0 if another summary was stored first.
local counts = require('explore_counts')

local COUNTS, COUNTERS = KEYS[RoundKeys.COUNTS], KEYS[RoundKeys.COUNTERS]
local fold, counters = cmsgpack.unpack(ARGV[2]), counts.counters

if fold[Fold.SUMMARY] then
  local summary_cohort = tonumber(redis.call('HGET', COUNTERS, 'summary_cohort') or 0)
  if summary_cohort ~= fold[Fold.EXPECTED_SUMMARY_COHORT] then return 0 end
  redis.call('HSET', COUNTERS, 'summary', fold[Fold.SUMMARY], 'summary_cohort', fold[Fold.LAST_COHORT])
end

for _, move in ipairs(fold[Fold.MOVES]) do
  local source, target = move[FieldMove.SOURCE], move[FieldMove.TARGET]
  local value = redis.call('HGET', COUNTS, source)
  redis.call('HDEL', COUNTS, source)
  if value and target and move[FieldMove.IS_COUNT] then
    redis.call('HINCRBY', COUNTS, target, value)
  elseif value and target then
    local sums = counts.edit_sums(target)
    for index, amount in ipairs(cmsgpack.unpack(value)) do sums[index] = (sums[index] or 0) + amount end
  end
end

local last_cohort = fold[Fold.LAST_COHORT]
if last_cohort >= counters.cohort then -- it is the open one
  redis.call('HSET', COUNTERS, 'cohort:' .. counters.cohort, counters.last)
  counters.cohort, counters.size = last_cohort + 1, 0
end
if last_cohort > (counters.folded_cohort or 0) then
  local end_ms = redis.call('HGET', COUNTERS, 'cohort:' .. last_cohort) or 0
  redis.call('HSET', COUNTERS, 'cohort:0', end_ms, 'cohort:' .. -(last_cohort + 1), end_ms)
  counters.folded_cohort = last_cohort
end
for _, cohort in ipairs(fold[Fold.COHORTS]) do redis.call('HDEL', COUNTERS, 'cohort:' .. cohort) end
counters.fold_count = (counters.fold_count or 0) + 1
redis.call('HSET', COUNTERS, 'explore', cmsgpack.pack(counters))
counts.save()
return 1
