-- What the metrics read, and the counts that outlive their hosts.
--
--   tallies    per queue, the sum of its past hosts' tallies and how many of them died; SINCE, the first reading

local SINCE = '/since'

local function add(total, part)
  for name, value in pairs(part) do
    total[name] = type(value) == 'table' and add(total[name] or {}, value) or (total[name] or 0) + value
  end
  return total
end

local function load_counts(name)
  local packed = call('HGET', prefix .. 'tallies', name)
  return packed and decode(packed) or {deaths = 0}
end

-- Called in the tick that deletes the heartbeat, so that every reading has its counts exactly once.
function hosts.keep_tally(heartbeat, crashed)
  local counts = add(load_counts(heartbeat.queue), {tally = heartbeat.tally, deaths = crashed and 1 or 0})
  call('HSET', prefix .. 'tallies', heartbeat.queue, encode(counts))
end

local function measure_rate(name, period)
  local first, length = rates.recent('rate:' .. name, period)
  if first == length then return {name = name, used = 0, wait = 0} end
  -- Past a chunk of grants, the latest stand for the rest.
  local latest, used = load_list('rate:rate:' .. name, math.max(first, length - CHUNK), -1), 0
  for _, grant in ipairs(latest) do used = used + grant[2] end
  local wait = math.max(rates.due_at('rate:' .. name, -1) - now, 0)
  return {name = name, used = used * (length - first) / #latest, wait = wait}
end

-- measure: the overview, with each queue's counts and the age of its backlog, and the level of each of `named` rates,
-- given as {name, period}. Replies: a table in the form of Reading.
function queries.measure(named)
  local overview, counts, levels, clock = queries.overview(), {}, {}, now - meta.skew
  for place, queue in ipairs(overview.queues) do
    counts[place] = load_counts(queue.address)
    for _, heartbeat in ipairs(queue.hosts) do add(counts[place], {tally = heartbeat.tally}) end
    counts[place].age = queue.ready > 0 and ready.longest_wait(load_queue(queue.address)) or 0
  end
  for place, rate in ipairs(named) do levels[place] = measure_rate(rate[1], rate[2]) end
  call('HSETNX', prefix .. 'tallies', SINCE, clock)
  local since = tonumber(call('HGET', prefix .. 'tallies', SINCE))
  local alerts = queries.alert_counts()
  local history = queries.archive_status() or nil
  return {overview = overview, counts = counts, rates = levels, alerts = alerts, since = since, at = clock, history = history}
end
