-- delegate: a handler's request, under an id derived from what it asks for, so that a rerun finds it.
-- Its own steps, sleeps, spends, limits and waits for mail or signals are subtasks too, served here with no host.
-- With `awaits`, the parent's host is told of its end. Replies: 0 | a refusal (nothing written).

local own = {}

-- A step that raised is stored too, so that a rerun knows it as one to run again and not as a new one.
function own.step(task, envelope)
  task.withdrawn = envelope.causes and true
  tasks.finish(task, envelope.causes, envelope.body)
end

local function tries_of(task)
  return (task.attempt or 1) + (task.deferrals or 0)
end

function own.sleep(task, envelope, parent)
  task.tries = parent and tries_of(parent)
  local due = envelope.terms.due or now + (envelope.terms.delay or 0)
  if due > now then tasks.set_timer(task, 'scheduled', due) else tasks.finish(task) end
end

function own.spend(task, envelope)
  local excess = trees.spend(task, envelope.terms.amount)
  if excess then tasks.fail(task, 'budget', excess) else tasks.finish(task) end
end

function own.limit(task, envelope)
  local terms = envelope.terms
  own.sleep(task, {terms = {due = rates.take(envelope.to, terms.amount, terms.rate, terms.period)}})
end

function own.receive(task, _, parent)
  receiving.ask(parent, task)
end

function own.signal(task, envelope, parent)
  local terms = envelope.terms or {}
  local from = terms.decisive and (parent.arrived or parent.created) or now
  task.decisive = terms.decisive
  signals.listen(parent, task, terms.due or terms.delay and from + terms.delay)
  if envelope.body then callers.ask(task, envelope) end
end

local function check_room(envelope, parent)
  -- Mail on its way to a person is accepted work, and must drain.
  if addresses.is_for_people(parent.to) then return nil end
  if not addresses.is_for_people(envelope.to) and memory.is_over(memory.REFUSE_SUBTASKS, records.size_of(envelope.body)) then
    return memory.refusal()
  end
  if not (envelope.terms and envelope.terms.detach) then return trees.check_growth(parent, 1) end
end

-- A message received before a replay has since had a turn of its own, and signals went with the failure.
local function deserves_another_go(task, parent)
  local is_news = task.own == 'receive' or task.own == 'signal'
  if task.linked or not (task.causes or task.ended and is_news) then return false end
  return task.withdrawn or task.seq < (parent.reopened or 0)
end

function ops.delegate(parent_id, run, envelope, awaits, body)
  envelope.body = body or envelope.body
  local parent = hosts.fenced(parent_id, run)
  if not parent then return refuse('fenced') end
  local task, serve = load_task(envelope.id), own[envelope.kind]
  if task and not deserves_another_go(task, parent) then
    return awaits and ops.await(parent_id, run, task.id) or 0
  end

  local refusal = task and tasks.check_reopening(task)
    or not serve and (tasks.check_addresses(envelope) or not task and check_room(envelope, parent))
  if refusal then return refusal end
  if task then
    tasks.reopen(task, parent)
  else
    local for_people = not serve and (addresses.is_for_people(envelope.to) or addresses.is_audience(envelope.to))
    local from_router = for_people and addresses.is_for_people(parent.to)
    task = tasks.create(envelope, parent, from_router or not for_people or envelope.terms and envelope.terms.binds)
    if envelope.trace and (parent.linked or not parent.trace) then
      -- The parent started this trace, and its later runs must follow what it decided, even after a crash.
      parent.sampled = tonumber(string.sub(envelope.trace, 54, 55), 16) % 2 == 1
    end
    if from_router then task.has_fallback = true end
    if task.linked then
      -- A rerun must find a detached task, so its parent pins it. Counting it as open has the parent's end see to that.
      task.pinned, parent.open = true, (parent.open or 0) + 1
      trees.hold(task)
    end
  end
  task.awaited = awaits or nil
  if serve then serve(task, envelope, parent) else tasks.start(task, envelope) end
  return 0
end

-- await: tell the parent's host when its subtask ends. Replies: 0 | a refusal.
function ops.await(parent_id, run, id)
  if not hosts.fenced(parent_id, run) then return refuse('fenced') end
  local task = load_task(id)
  if not task then return refuse('gone', id) end
  if task.ended then
    events.send_outcome(caller, task)
  else
    task.awaited = true
    save(task)
    deadlock.check(task)
  end
  return 0
end

-- withdraw: the parent stopped waiting. With `cancel` its bound subtask ends; a rerun may start it again.
function ops.withdraw(parent_id, run, id, cancel)
  local parent, task = hosts.fenced(parent_id, run), load_task(id)
  if not parent or not task then return 0 end
  if task.awaited then
    task.awaited = nil
    save(task)
  end
  if not cancel or not task.bound then return 0 end
  if task.ended then
    trees.end_review(task)
  else
    task.withdrawn = true
    tasks.fail(task, 'cancelled', 'its parent stopped waiting')
  end
  return 0
end

-- journal: a chunk of what earlier runs of this visit asked for.
-- Replies: entries in the form of JournalEntry, and where to go on.
function queries.journal(id, first)
  local parent, entries = load_task(id), {}
  local scope = parent and tasks.scope(parent)
  for _, child_id in ipairs(parent and call('LRANGE', prefix .. 'children:' .. id, first, first + CHUNK - 1) or {}) do
    local child = load_task(child_id)
    if child and child.scope == scope then
      local address = child.first or child.to
      local spec = not child.own and addresses.spec(address)
      local void, repeatable = deserves_another_go(child, parent) or false, spec and spec.repeatable or false
      entries[#entries + 1] = {child_id, address, child.seq or 0, void, repeatable, child.tries == tries_of(parent)}
    end
  end
  return {entries, first + CHUNK}
end
