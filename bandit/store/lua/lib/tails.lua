-- What the sums cannot show of a metric's tail: its largest unit, and its histogram.
-- `cells` is a hash cache, and `unit` a ConfirmUnit.
local tails = {}

local function format_field(kind, unit, series)
  return string.format('%s:%d:%d:%d', kind, unit[ConfirmUnit.VARIANT], unit[ConfirmUnit.PERIOD],
    series[Series.NUMBER])
end

-- Keeps `unit` if its `total` has the largest magnitude in its variant and period.
function tails.update_largest_unit(cells, unit, series, event_count, total)
  local field, unit_id = format_field('largest', unit, series), unit[ConfirmUnit.UNIT_ID]
  local largest = cells.get_value(field)
  if not largest or largest[LargestUnit.UNIT_ID] == unit_id
    or math.abs(total) > math.abs(largest[LargestUnit.TOTAL]) then
    cells.set_value(field, {
      [LargestUnit.UNIT_ID] = unit_id,
      [LargestUnit.TOTAL] = total,
      [LargestUnit.EVENT_COUNT] = event_count,
    })
  end
end

-- Adds an event of `value` to the unit's list of buckets and counts, and to the sums of
-- bandit.stats.quantiles.Histogram. A page has its events, weighted and pairs for each bucket.
function tails.add_histogram_event(cells, unit, series, value)
  local magnitude = math.max(math.abs(value) / Constant.HISTOGRAM_MIN_MAGNITUDE, 1)
  local bucket = math.ceil(math.log(magnitude) / math.log(Constant.HISTOGRAM_RATIO))
  if value < 0 then bucket = -bucket end

  local prefix, page_size = format_field('histogram', unit, series) .. ':', Constant.HISTOGRAM_PAGE_SIZE
  local function add_sums(target, events, weighted, pair_count)
    local page = cells.edit_array(prefix .. math.floor(target / page_size), 3 * page_size)
    local offset = 3 * (target % page_size)
    page[offset + 1], page[offset + 2] = page[offset + 1] + events, page[offset + 2] + weighted
    page[offset + 3] = page[offset + 3] + pair_count
  end

  local values, index = unit[ConfirmUnit.VALUES], series[Series.HISTOGRAM_OFFSET] + 1
  local counts = values[index] ~= 0 and values[index] or {}
  local own_index, total_count, count_at_or_above = #counts + 1, 0, 0
  for i = 1, #counts, 2 do
    local other, count = counts[i], counts[i + 1]
    add_sums(other, 0, count, other < bucket and 2 * count or 0)
    total_count = total_count + count
    if other >= bucket then count_at_or_above = count_at_or_above + count end
    if other == bucket then own_index = i end
  end
  add_sums(bucket, 1, total_count + 1, 1 + 2 * count_at_or_above)
  counts[own_index], counts[own_index + 1] = bucket, (counts[own_index + 1] or 0) + 1
  values[index] = counts
end

return tails
