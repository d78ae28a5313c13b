-- Alerts: counted, stored and sent, in one step.
--
--   alerts                the latest, the newest first
--   alert-counts          how many of each kind were raised; STORED, how many entries were ever added
--   alert:KIND/SUBJECT    for two days, the number of its latest entry and the task that told each address

local KEPT, REMEMBERED_FOR, MOST_SENT, STORED = 1000, 2 * 86400000, 10, '/stored'

local function stored_entry(number)
  local place = call('HGET', prefix .. 'alert-counts', STORED) - number
  local packed = call('LINDEX', prefix .. 'alerts', place)
  return packed and decode(packed), place
end

-- An address that has not yet taken the last such alert gets no second, or a recovery would bring a flood.
local function send(alert, entry, latest, repeats)
  if #alert.to == 0 or rates.room('alerts', MOST_SENT, alert.every) == 0 then return end
  rates.take('alerts', 1, MOST_SENT, alert.every)
  local more = repeats > 0 and string.format('\nIt was raised %d more times after the last notice.', repeats) or ''
  local text = entry.text .. more .. '\nDetails: reach trace ' .. entry.task_id
  local body = cjson.encode({title = alert.title, text = text, intent = 'alert'})
  for _, address in ipairs(alert.to) do
    local earlier = latest.told[address] and load_task(latest.told[address])
    if not (earlier and not earlier.ended) and not addresses.check(address, alert.kind) then
      local id = string.sub(redis.sha1hex(caller .. latest.number .. address), 1, 32)
      local envelope = {kind = 'dispatch', id = id, to = address, body = body, key = alert.kind, priority = 'critical'}
      local task = tasks.create(envelope)
      task.is_alert, latest.told[address] = true, id
      tasks.start(task, envelope)
    end
  end
end

-- Once for each task, kind and subject. Work that an alert started sends none. Returns whether it is news.
function alerts.raise(task, alert)
  local name = alert.kind .. '/' .. alert.subject
  task.alerted = task.alerted or {}
  if task.alerted[name] == (task.reopened or 0) then return false end
  task.alerted[name] = task.reopened or 0
  save(task)
  call('HINCRBY', prefix .. 'alert-counts', alert.kind, 1)

  local packed = call('GET', prefix .. 'alert:' .. name)
  local latest, entry, place = packed and decode(packed) or {told = {}}, nil, nil
  if latest.number then entry, place = stored_entry(latest.number) end
  if entry and entry.at + alert.every > now then
    entry.count = entry.count + 1
    call('LSET', prefix .. 'alerts', place, encode(entry))
    return false
  end

  latest.number = call('HINCRBY', prefix .. 'alert-counts', STORED, 1)
  -- It is the router's task that is kept for review, not its send.
  local task_id = task.has_fallback and task.parent or task.id
  local new = {kind = alert.kind, subject = alert.subject, text = alert.text, task_id = task_id, at = now, count = 1}
  if call('LPUSH', prefix .. 'alerts', encode(new)) > KEPT then call('RPOP', prefix .. 'alerts') end
  if not trees.root(task).is_alert then send(alert, new, latest, entry and entry.count - 1 or 0) end
  call('SET', prefix .. 'alert:' .. name, encode(latest), 'PX', REMEMBERED_FOR)
  return true
end

-- alert: Replies: whether it is news, rather than a repeat | a refusal.
function ops.alert(id, run, alert)
  local task = hosts.fenced(id, run)
  if not task then return refuse('fenced') end
  return alerts.raise(task, alert)
end

-- alerts: the latest, the newest first.
function queries.alerts(most)
  return load_list('alerts', 0, most - 1)
end

-- alert_counts: Replies: {{kind, count}...}.
function queries.alert_counts()
  local fields, counts = call('HGETALL', prefix .. 'alert-counts'), {}
  for place = 1, #fields, 2 do
    if fields[place] ~= STORED then counts[#counts + 1] = {fields[place], tonumber(fields[place + 1])} end
  end
  return counts
end
