-- Explore's MetricSums. Those of an optimised sum are followed by its ValueSums.
local counts = require('explore_counts')

local sums = {}

-- Returns the sums of `metric` in `cell`. Building a field's name is slow, so they are cached by
-- its parts.
local by_metric = {}
local function edit_sums(metric, stratum, cell)
  local by_stratum = by_metric[metric] or {}
  local by_cell = by_stratum[stratum] or {}
  if not by_cell[cell] then
    by_metric[metric], by_stratum[stratum] = by_stratum, by_cell
    by_cell[cell] = counts.edit_sums(string.format('m%d,%d', cell, metric.number) .. stratum)
  end
  return by_cell[cell]
end

-- Adds an event of `value` to `trial`, which had `old_events` events of `metric` and `old_total`.
function sums.add_event(trial, metric, old_events, old_total, value)
  local new_events, new_total = metric.binary and 1 or old_events + 1, old_total + value
  trial.totals = trial.totals or {}
  trial.totals[metric.number] = {new_events, new_total}
  if metric.cap then
    old_total, new_total = math.min(old_total, metric.cap), math.min(new_total, metric.cap)
  end
  local events, total = new_events - old_events, new_total - old_total
  local square_events = new_events * new_events - old_events * old_events
  local square_total = new_total * new_total - old_total * old_total
  local product = new_events * new_total - old_events * old_total
  local exceeding = metric.limit and (value - metric.limit) * metric.sign < 0 and 1 or 0
  -- The bandit reads a negative total as 0.
  local old_value, new_value = old_total > 0 and old_total or 0, new_total > 0 and new_total or 0
  local amounts = {
    events, total, square_events, square_total, product, exceeding,
    new_value - old_value, new_value * new_value - old_value * old_value,
  }
  local length = MetricSums.LENGTH
  if metric.optimized then
    length, counts.counters.rewards = length + ValueSums.LENGTH, counts.counters.rewards + 1
  end

  local cell, pair_cell = counts.get_cells(trial.cohort, trial.rival, trial.arm)
  while cell do
    local stored = edit_sums(metric, trial.stratum, cell)
    for index = 1, length do stored[index] = (stored[index] or 0) + amounts[index] end
    cell, pair_cell = pair_cell, nil
  end
end

return sums
