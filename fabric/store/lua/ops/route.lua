-- The router's operations. Those that write are fenced, and reply 0 whether or not they wrote: the router queues
-- them ahead of the send that they describe, and if one finds that the router must think again, it ends the claim.

local PAGE_BYTES = 2 ^ 20

local ailing
resets[#resets + 1] = function() ailing = nil end

-- The channels that are not simply up, each in the form of Ailment; false if there are none.
local function ailing_channels()
  if ailing ~= nil then return ailing end
  ailing = false
  for name in pairs(settings.paces) do
    local queue = load_queue(name)
    local ends, why = pacing.outage(queue)
    why = why or breaker.is_down(queue) and 'down' or queue.tripped and 'probing'
    if why then
      ailing = ailing or {}
      ailing[string.sub(name, #'channel:' + 1)] = {why, ends or 0}
    end
  end
  return ailing
end

local function add_holds(view, task)
  local other = routes.counterpart(task)
  if not task.on_hold then
    view.ahead, view.passes = other and (other.route or '{}') or nil, task.passes
    return
  end
  view.backlog = 1 + call('ZCARD', mailbox.followers_key(task))
  view.hurry = other and other.hurries or nil
  local head = task.carrier and load_task(task.carrier[1])
  local send = head and head.digest == task.carrier[2] and routes.send_of(head)
  if send and send.state == 'done' then view.carried = {task.carrier[3], records.body(send.id)} end
end

-- route_view: all that a decision rests on. With no task, as a new one would find it.
-- `since` is when the router last had the groups' figures, or false if it needs none. Replies: a map in the form of View.
function queries.route_view(id, to, priority, since, goal)
  local task = id and load_task(id) or {to = to, priority = priority, place = 'first'}
  local view = {now = now, ledger = call('GET', routes.key('ledger', task)) or nil, route = task.route}
  local person = string.sub(to, #'person:' + 1)
  view.person = queries.person(person) or nil
  if since and settings.half_life then
    responses.show(view, person, since)
    view.tally = goal and goals.show(goal) or nil
  end
  if ailing_channels() then view.ailing = ailing end
  if task.route then view.is_sending = routes.send_of(task) ~= nil end
  if task.route or view.ailing then view.crowd = load_queue(addresses.queue_name(task.to)).open end
  if task.place == 'first' then add_holds(view, task) end
  return view
end

-- said: which of these fingerprints may not be repeated yet. Replies: a list of them.
function queries.said(to, fingerprints)
  local found = {}
  for place, score in ipairs(call('ZMSCORE', routes.key('said', {to = to}), unpack(fingerprints))) do
    if score and tonumber(score) > now then found[#found + 1] = fingerprints[place] end
  end
  return found
end

-- on_hold: a page of the mail behind the first on hold, from after the place `after`.
-- Replies: a list of maps in the form of Follower.
function queries.on_hold(id, after)
  local key, page, size = mailbox.followers_key(load_task(id)), {}, 0
  local found = call('ZRANGE', key, '(' .. after, '+inf', 'BYSCORE', 'LIMIT', 0, CHUNK / 2, 'WITHSCORES')
  for index = 1, #found, 2 do
    local task = load_task(found[index])
    size = size + task.size
    if size > PAGE_BYTES and page[1] then break end
    page[#page + 1] = {
      id = task.id, place = tonumber(found[index + 1]), route = task.route, deadline = task.deadline,
      body = not task.hop and records.body(task.id) or nil, sender = task.sender, via = task.via,
      conversation = task.conversation or task.root,
    }
  end
  return page
end

local function pause(task)
  hosts.drop(task)
  task.state, task.since = 'waiting', now
end

-- Returns whether the ledger was as the router saw it. Each priority has its own lane, and all share the ledger.
local function enter(task, entry)
  local key = routes.key('ledger', task)
  if call('GETRANGE', key, 0, routes.VERSION - 1) ~= entry.seen then return false end
  call('SET', key, entry.ledger, 'PX', entry.lifetime)
  memory.count(#entry.ledger - (entry.size or 0))
  return true
end

local function say(task, fingerprints, window)
  local key = routes.key('said', task)
  call('ZREMRANGEBYSCORE', key, '-inf', now)
  for _, fingerprint in ipairs(fingerprints) do call('ZADD', key, now + window, fingerprint) end
  call('PEXPIRE', key, window)
  task.said = fingerprints
end

-- note_route: store the router's notes, together with a change in the form of Change.
function ops.note_route(id, run, route, change)
  local task = hosts.fenced(id, run)
  if not task then return 0 end
  local charge = settings.half_life and change.charge
  if charge and not goals.can_afford(charge) or change.entry and not enter(task, change.entry) then
    notices.send(caller, {'revoke', id, run})
    hosts.drop(task)
    ready.add(task)
    return 0
  end
  if change.unsent then routes.unsay(task) end
  if change.unsent and task.charge then goals.refund(task) end
  if charge then goals.charge(task, charge) end
  -- A task that is handed on is watched anew for each person.
  if task.watched and not task.route then task.watched = nil end
  if change.watch then
    task.watched = task.watched or {}
    task.watched[change.watch[1]] = change.watch[2]
  end
  if (change.arm or task.arm) and not task.ledgers then task.arm = change.arm end
  if task.route then task.said, task.digest = nil, nil end
  task.route, task.send_from = route, change.sends and (task.children or 0) or nil
  if change.says then say(task, change.says, change.window) end
  save(task)
  return 0
end

-- enlist: fix members of the digest that the task is about to send. Each is {id, status, labels}.
-- Should the task end before it has ended them, each finds the digest by its `carrier`.
function ops.enlist(id, run, members)
  local task = hosts.fenced(id, run)
  if not task then return 0 end
  task.digest = task.digest or next_seq()
  save(task)
  for _, member in ipairs(members) do
    local other = load_task(member[1])
    if other and not other.ended then
      other.carrier = {id, task.digest, member[2]}
      for name, label in pairs(member[3]) do other[name] = label end
      save(other)
    end
  end
  return 0
end

-- discharge: end members of a digest that was sent. Each is {id, record}.
function ops.discharge(id, run, members)
  if not hosts.fenced(id, run) then return 0 end
  for _, member in ipairs(members) do
    local other = load_task(member[1])
    if other and other.place == 'behind' then tasks.finish(other, nil, member[2]) end
  end
  return 0
end

-- hold: end the claim, and run the task again at `due`, or with none when its turn comes. Terms are in the form of Pause.
function ops.hold(id, run, terms)
  local task = hosts.fenced(id, run)
  if not task then return 0 end
  if terms.text then events.append(task, {kind = 'progress', text = terms.text}) end
  pause(task)
  task.hurries, task.passes = nil, nil
  if terms.aside and task.place and not task.on_hold then
    mailbox.leave(task)
    task.on_hold = true
    return mailbox.enter(task) or 0
  end
  local waiter = task.on_hold and task.place and routes.counterpart(task)
  if waiter and waiter.hurries then
    if waiter.hurries ~= terms.hurry then return ready.add(task) or 0 end
    waiter.hurries, waiter.passes = nil, true
    save(waiter)
    routes.wake(waiter)
  end
  if terms.due and terms.due > now then tasks.set_timer(task, 'waiting', terms.due) else ready.add(task) end
  return 0
end

-- hurry: end the claim, have the mail on hold look again, and run again once that has gone or must wait on.
-- `how` is for the router to read.
function ops.hurry(id, run, how)
  local task = hosts.fenced(id, run)
  if not task then return 0 end
  pause(task)
  local first = routes.counterpart(task)
  if not first then return ready.add(task) or 0 end
  task.hurries = how
  routes.wake(first)
  return 0
end
