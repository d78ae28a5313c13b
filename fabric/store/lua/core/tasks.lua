-- tasks: birth, waiting and end. `tasks.finish` is the only way to end, and it happens once.

function tasks.cause(task, reason, message)
  return {task_id = task.id, address = task.to, reason = reason, message = message}
end

-- Returns the queue that counts it, if one does.
function tasks.count_open(task, change)
  if task.own or addresses.is_topic(task.to) then return nil end
  local queue = edit_queue(addresses.queue_name(task.to))
  queue.open = queue.open + change
  return queue
end
local count_open = tasks.count_open

-- A timer's name starts with its number, so that those due in the same millisecond keep their order.
local TIMER_DIGITS = 12

local function timer_name(task)
  return string.format('%012x', task.timer) .. task.id
end

function tasks.id_of_timer(name)
  return string.sub(name, TIMER_DIGITS + 1)
end

function tasks.set_timer(task, state, due)
  task.state, task.since, task.due, task.timer = state, now, due, next_seq()
  save(task)
  call('ZADD', prefix .. 'timers', due, timer_name(task))
  notices.sweep_at(due)
end

-- How often the task has started again after asking someone. An agent goes on from where it was, but a person is asked anew.
function tasks.round(task)
  return task.round and addresses.is_for_people(task.to) and task.round or nil
end

-- Subtasks are found again within the scope that made them: one visit to one address.
function tasks.scope(task)
  local round = tasks.round(task)
  return (task.hop or round) and (task.hop or 0) .. task.to .. '/' .. (round or 0) or nil
end

-- A bound task ends with its parent and shares its deadline.
local function adopt(task, parent, envelope, bound)
  later('RPUSH', prefix .. 'children:' .. parent.id, task.id)
  parent.children = (parent.children or 0) + 1
  save(parent)
  task.parent, task.sender = parent.id, parent.to
  if parent.hop or parent.round then task.scope = tasks.scope(parent) end
  if envelope.terms and envelope.terms.detach then
    task.linked = true
    return
  end
  local root = trees.root(parent)
  task.root, task.depth = root.id, (parent.depth or 0) + (parent.hop or 0) + 1
  if parent.conversation then task.conversation = task.conversation or parent.conversation end
  if parent.priority then task.priority = task.priority or parent.priority end
  if not task.own then root.tasks = (root.tasks or 1) + 1 end
  if bound then task.bound, parent.open = true, (parent.open or 0) + 1 end
  if bound and parent.deadline then task.deadline = parent.deadline end
end

-- The record of a new task, not yet on its way.
function tasks.create(envelope, parent, bound)
  local task = {
    id = envelope.id, to = envelope.to, state = 'queued', key = envelope.key, created = now,
    -- Naming the usual fields here sizes the table once.
    size = nil, run = nil, host = nil, place = nil,
    sender = nil, parent = nil, root = nil, depth = nil, bound = nil, awaited = nil,
  }
  -- In Lua 5.1 even a nil takes a place in the table.
  if envelope.trace then task.trace = envelope.trace end
  if envelope.priority then task.priority = envelope.priority end
  if envelope.conversation then task.conversation = envelope.conversation end
  if envelope.owner then task.owner = envelope.owner end
  if envelope.via then task.via = envelope.via end
  if envelope.kind ~= 'dispatch' then task.own = envelope.kind end
  if parent then adopt(task, parent, envelope, bound) end
  records.add_task(task)
  count_open(task, 1)
  trees.hold(task)
  return task
end

local function broadcast(task, envelope, subscribers)
  local terms = envelope.terms or {}
  for place, subscriber in ipairs(subscribers) do
    local copy = {
      kind = 'dispatch', id = string.sub(redis.sha1hex(task.id .. place), 1, 32), to = subscriber, body = envelope.body,
      key = task.key, trace = task.trace,
      terms = {delay = terms.delay, due = terms.due, lifetime = terms.lifetime, deadline = terms.deadline},
    }
    local created = tasks.create(copy, task, false)
    created.sender = task.sender
    tasks.start(created, copy)
  end
  tasks.finish(task, nil, cjson.encode(subscribers))
end

function tasks.start(task, envelope)
  local subscribers = addresses.spec(task.to).subscribers
  local terms, due = envelope.terms, nil
  if not task.root then listing.add(task) end
  if terms then
    task.budget, task.progress_to, task.progress_via = terms.budget, terms.progress_to, terms.progress_via
    due = terms.due or terms.delay and now + terms.delay
    local deadline = terms.deadline or terms.lifetime and now + terms.lifetime
    -- An inherited deadline needs no timer: the parent's end reaches down.
    if deadline and not (task.deadline and task.deadline <= deadline) then
      task.deadline = deadline
      call('ZADD', prefix .. 'deadlines', deadline, task.id)
      notices.sweep_at(deadline)
    end
    if terms.once then
      call('SET', prefix .. 'once:' .. terms.once, encode({task.id, terms.digest}), 'PX', 86400000)
    end
  end
  if subscribers then return broadcast(task, envelope, subscribers) end
  records.set_body(task, envelope.body)
  if addresses.is_audience(task.to) then return campaigns.begin(task, envelope, due) end
  if addresses.queue_name(task.to) ~= task.to and not task.in_history then deliveries.list(task) end
  if due and due > now then return tasks.set_timer(task, 'scheduled', due) end
  mailbox.enter(task)
end

function tasks.check_addresses(envelope)
  local follower = envelope.terms and envelope.terms.progress_to
  return addresses.check(envelope.to, envelope.key) or follower and addresses.check(follower)
end

-- A refusal; or, if its idempotency key was used for the same request, nil and that task's id.
function tasks.check(envelope)
  local terms = envelope.terms
  local earlier = terms and terms.once and call('GET', prefix .. 'once:' .. terms.once)
  if not earlier then
    return tasks.check_addresses(envelope)
      or envelope.kind == 'forget' and not addresses.spec(envelope.to).stateful and refuse('stateless', envelope.to)
  end
  local id, digest = unpack(decode(earlier))
  if digest ~= terms.digest then return refuse('conflict', id) end
  return nil, id
end

local function clear_timer(task)
  if not task.due then return end
  call('ZREM', prefix .. 'timers', timer_name(task))
  task.due, task.timer = nil, nil
end
tasks.clear_timer = clear_timer

function tasks.cancel_children(task, reason)
  if not task.open then return end
  chores.add({job = 'cancel_children', id = task.id, next = 0, count = task.children, reason = reason, seq = meta.seq})
end

-- An ended task gives up its key only once no host runs it, so one key never runs twice at once.
function tasks.vacate(task)
  mailbox.leave(task)
  trees.release(task)
end

local function tell_waiters(task)
  if task.watchers then
    for _, process in ipairs(task.watchers) do events.send_outcome(process, task) end
  end
  local waiter = task.awaited and load_task(task.parent)
  if not waiter or waiter.ended then return end
  if waiter.host then
    events.send_outcome(waiter.host, task)
  elseif waiter.state == 'waiting' then
    clear_timer(waiter)
    ready.add(waiter)
  end
end

-- End with `causes` as a failure, or with `body` as a result.
function tasks.finish(task, causes, body)
  if task.ended then return end
  local reason = causes and causes[1].reason
  task.state = not causes and 'done' or reason == 'cancelled' and 'cancelled' or 'failed'
  task.ended, task.seq = now, next_seq()
  if causes then task.causes = causes end
  if task.since then task.since = nil end
  save(task)
  local queue = count_open(task, -1)
  if queue and reason then
    queue.failed = queue.failed or {}
    queue.failed[reason] = (queue.failed[reason] or 0) + 1
  end
  if body then records.set_body(task, body) end
  if task.listed then ready.remove(task) end
  clear_timer(task)
  local needs_no_review = task.campaign and campaigns.note_end(task)
  if task.route then routes.forget(task, causes) end
  if task.deadline then later('ZREM', prefix .. 'deadlines', task.id) end

  local parent = task.bound and load_task(task.parent)
  if parent then
    parent.open = parent.open > 1 and parent.open - 1 or nil
    save(parent)
  end
  local ended_from_above = parent and reason == 'expired' and parent.deadline and parent.deadline <= now
  if task.state == 'failed' and not (task.own or ended_from_above or needs_no_review) then trees.put_under_review(task) end

  events.mark_end(task)
  tell_waiters(task)
  if task.awaited then task.awaited = nil end
  if task.watchers then task.watchers = nil end
  if task.question then questions.close(task, (reason == 'cancelled' or reason == 'expired') and reason or 'withdrawn') end
  if task.signalled or task.listeners then signals.forget(task) end
  if task.asking or task.asked or task.dialogue then callers.after_end(task) end
  if task.farewell then errands.leave(task) end
  if task.receivers then task.taken, task.receivers = nil, nil end
  tasks.cancel_children(task, reason == 'expired' and reason or 'cancelled')
  if task.host then notices.send(task.host, {'revoke', task.id, task.run}) else tasks.vacate(task) end
end

function tasks.fail(task, reason, message)
  tasks.finish(task, handoff.with_earlier(task, {tasks.cause(task, reason, message)}))
end

function tasks.expire(task)
  tasks.fail(task, 'expired', 'its deadline passed')
end

-- A refusal while its last handler still has its key.
function tasks.check_reopening(task)
  return task.host and task.place and refuse('stopping', task.id)
end

-- Back to its first address, where its finished subtasks stay finished and its failed ones run again.
local function rewind(task)
  task.reopened = next_seq()
  if task.has_asked or task.hop and addresses.is_for_people(task.to) then
    task.has_asked, task.round = nil, (task.round or 0) + 1
  end
  if task.hop then call('UNLINK', prefix .. 'handoffs:' .. task.id) end
  handoff.begin_visit(task, task.first or task.to)
  task.hop, task.first, task.chain = nil, nil, nil
  count_open(task, 1)
  if not task.own then events.append(task, {kind = 'retry', text = 'started again'}) end
  save(task)
end

-- Like a replay, for an open task that no host holds.
function tasks.start_over(task)
  tasks.cancel_children(task, 'cancelled')
  mailbox.leave(task)
  count_open(task, -1)
  rewind(task)
  mailbox.enter(task)
end

-- Open a failed or cancelled task again.
function tasks.reopen(task, parent)
  if task.host then hosts.drop(task) end
  trees.hold(task)
  trees.end_review(task)
  task.bound, task.deadline = parent and task.bound, parent and task.bound and parent.deadline or nil
  if task.bound then
    parent.open = (parent.open or 0) + 1
    save(parent)
  end
  task.ended, task.seq, task.causes, task.withdrawn = nil, nil, nil, nil
  if task.campaign then campaigns.note_reopening(task) end
  rewind(task)
  if task.dialogue then dialogues.update(task) end
end
