-- What a campaign's runner does. All that writes is fenced by its claim.

-- Below the share at which outsiders are refused, so that a campaign never shuts out other work.
local FULL_AT, BYTES_AT_ONCE = 0.7, 2 ^ 22

-- members_page: a chunk of the directory, as it was when the campaign `id` began, or with false as it is.
-- Replies: {the next cursor, {id, details, active, added, id...}}.
function queries.members_page(cursor, id)
  local next_cursor, page = unpack(call('HSCAN', prefix .. 'directory', cursor, 'COUNT', CHUNK))
  local earlier = id and call('EXISTS', prefix .. 'earlier:' .. id) == 1 and prefix .. 'earlier:' .. id
  local found, count = {}, 0
  for place = 1, #page, 2 do
    local packed = earlier and call('HGET', earlier, page[place]) or page[place + 1]
    if packed ~= '' then
      local record = decode(packed)
      found[count + 1], found[count + 2] = page[place], record.details
      found[count + 3], found[count + 4], count = record.active or 0, record.added or 0, count + 4
    end
  end
  return {next_cursor, found}
end

-- freeze_campaign: its snapshot is written. Terms are in the form of Frozen. Replies: 0 | a refusal.
function ops.freeze_campaign(id, run, terms, body)
  if not hosts.fenced(id, run) then return refuse('fenced') end
  local record = campaigns.load(id)
  record.snapshot, record.rows, record.counts.members = terms.snapshot, terms.rows, terms.rows
  record.title, record.keep = terms.title, terms.keep
  campaigns.save(record)
  memory.count(#body)
  call('SET', campaigns.key('message', id), body)
  campaigns.set_freezing(id, false)
  return 0
end

local function start_send(record, member, to, body)
  local id = string.sub(redis.sha1hex(record.id .. member .. '/' .. (record.pauses or 0)), 1, 32)
  -- It has no owner: whoever may send to an audience may not thereby learn who is in it.
  local envelope = {kind = 'dispatch', id = id, to = to, body = body, priority = record.priority}
  local send = tasks.create(envelope)
  send.campaign, send.member = record.id, member
  if record.sender then send.sender = record.sender end
  campaigns.admit(record, send)
  tasks.start(send, envelope)
end

-- Someone who was erased and added again since is a new person.
local function is_still_there(id, record)
  local person = id and people.load(id)
  return person and (person.added or 0) <= record.as_of
end

-- Uses up the turn of the row that is next.
local function has_turn(record)
  if record.next < (record.furthest or 0) then
    return call('SETBIT', campaigns.key('returned', record.id), record.next, 0) == 1
  end
  return not record.rerun_of or call('GETBIT', campaigns.key('reached', record.first), record.next) == 0
end

-- start_sends: to the people in the snapshot's rows from `terms.first` on, for as long as `terms.window` has room.
-- The place in the snapshot moves in the same step, so each is sent once. Replies: false | true if Redis is too full | a refusal.
function ops.start_sends(id, run, terms, persons)
  if not hosts.fenced(id, run) then return refuse('fenced') end
  local record = campaigns.load(id)
  if record.paused or record.next ~= terms.first then return false end
  local body, bytes, is_full = call('GET', campaigns.key('message', record.first)), 0, false
  for _, person in ipairs(persons) do
    is_full = memory.is_over(FULL_AT, #body)
    if is_full or record.sending >= terms.window or bytes > BYTES_AT_ONCE then break end
    if has_turn(record) then
      if is_still_there(person, record) then
        start_send(record, record.next, 'person:' .. person, body)
        bytes = bytes + #body
      else
        campaigns.count(record, 'dropped', 1)
      end
    end
    record.next = record.next + 1
  end
  if record.next < (record.furthest or 0) then
    local returned = call('BITPOS', campaigns.key('returned', id), 1)
    record.next = returned >= 0 and returned or record.furthest
  end
  campaigns.save(record)
  return is_full
end

-- waiting_sends: those in the window that the router has put on hold, or that were sent and wait for a receipt.
-- Replies: {{id, the router's notes}...}.
function queries.waiting_sends(id)
  local found = {}
  for _, send_id in ipairs(call('SMEMBERS', campaigns.key('sending', id))) do
    local send = load_task(send_id)
    if send.route and (send.on_hold or send.due or send.listeners) or send.place == 'behind' then
      found[#found + 1] = {send_id, send.route or false}
    end
  end
  return found
end

-- set_aside: move sends out of the window. Replies: 0 | a refusal.
function ops.set_aside(id, run, send_ids)
  if not hosts.fenced(id, run) then return refuse('fenced') end
  local record = campaigns.load(id)
  for _, send_id in ipairs(send_ids) do
    if call('SREM', campaigns.key('sending', id), send_id) == 1 then
      local send = load_task(send_id)
      send.set_aside, record.sending, record.held = true, record.sending - 1, record.held + 1
      save(send)
      later('SADD', campaigns.key('held', id), send_id)
    end
  end
  campaigns.save(record)
  return 0
end

-- rest_campaign: end the claim, and run again as `terms`, in the form of Rest, say. Replies: 0.
function ops.rest_campaign(id, run, terms)
  local task = hosts.fenced(id, run)
  if not task then return 0 end
  local record = campaigns.load(id)
  if terms.progress then ops.report(id, run, {terms.progress}) end
  record.refill_at, record.pause, record.percent, record.waits_for = terms.refill_at, terms.pause, terms.percent, terms.waits_for
  campaigns.save(record)
  hosts.drop(task)
  task.state, task.since, task.spent_attempts = 'waiting', now, nil
  local queue = edit_queue(addresses.queue_name(task.to))
  if queue.failures then breaker.close(queue) end
  -- A pause and its end may both have come since the runner looked.
  if campaigns.is_due(record) or not (record.paused or terms.pause) and record.next < record.rows then
    ready.add(task)
  elseif terms.pause and not record.paused then
    tasks.set_timer(task, 'waiting', now + terms.pause)
  end
  return 0
end
