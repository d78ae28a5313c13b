-- commit: end a claim with its outcome, all or nothing.
-- Replies: 0 | "fenced" (the claim or the task is over; nothing of the outcome is written)
--            | a refusal (nothing written; the host still holds the task).

local check, apply = {}, {}

function check.done(task, outcome)
  if not outcome.tells then return end
  local growth, digests = 0, {}
  for _, envelope in ipairs(outcome.tells) do
    local terms = envelope.terms
    local refusal = tasks.check(envelope)
    if refusal then return refusal end
    if terms and terms.once then
      if (digests[terms.once] or terms.digest) ~= terms.digest then return refuse('conflict', envelope.id) end
      digests[terms.once] = terms.digest
    end
    if not (terms and terms.detach) then growth = growth + 1 end
  end
  return growth > 0 and trees.check_growth(task, growth)
end

function apply.done(task, outcome, queue)
  if queue.failures then breaker.close(queue) end
  if outcome.state then
    memory.count(#outcome.state)
    call('HSET', prefix .. 'state:' .. task.to, task.key, outcome.state)
  end
  if outcome.tells then
    for _, envelope in ipairs(outcome.tells) do
      local _, earlier_id = tasks.check(envelope)
      if not earlier_id then tasks.start(tasks.create(envelope, task, false), envelope) end
    end
  end
  local result = outcome.envelope.body
  if outcome.received then receiving.complete(task, outcome.received, result) end
  if task.error then task.error = nil end
  tasks.finish(task, nil, result)
end

local function run_again(task, pause)
  if pause > 0 then tasks.set_timer(task, 'retrying', now + pause) else ready.add(task) end
end

-- A failure during an outage spends no attempt, unless it shows a fault in the handler itself.
function apply.retry(task, outcome, queue)
  local causes, in_outage = outcome.envelope.causes, queue.tripped
  breaker.count_failure(queue, task)
  if outcome.own_fault or not in_outage then task.spent_attempts = (task.spent_attempts or 0) + 1 end
  local spec = addresses.spec(task.to)
  local is_last = outcome.is_last or spec and (task.spent_attempts or 0) >= spec.attempts
  if is_last then return handoff.give_up(task, causes) end
  events.append(task, outcome.envelope)
  task.attempt, task.error = (task.attempt or 1) + 1, causes[1].message
  run_again(task, queue.tripped and 0 or outcome.pause)
end

function apply.defer(task, outcome)
  task.deferrals = (task.deferrals or 0) + 1
  events.append(task, outcome.envelope)
  run_again(task, outcome.pause)
end

function apply.give_up(task, outcome, queue)
  breaker.return_probe(queue)
  handoff.give_up(task, outcome.envelope.causes)
end

function check.hand_off(task, outcome)
  local address = outcome.envelope.to
  return addresses.check(address, task.key) or addresses.spec(address).subscribers and refuse('unknown', address)
end

function apply.hand_off(task, outcome, queue)
  breaker.return_probe(queue)
  handoff.to_chosen(task, outcome.envelope.to, outcome.envelope.causes)
end

function check.start_over(task)
  return addresses.check(task.first or task.to, task.key)
end

apply.start_over = tasks.start_over

function apply.fail(task, outcome)
  tasks.finish(task, handoff.with_earlier(task, outcome.envelope.causes))
end

-- The task keeps its key and runs again once anything it awaits has ended. That may be so already.
function apply.park(task, outcome)
  for _, id in ipairs(outcome.awaited) do
    local child = load_task(id)
    if not child or not child.awaited then return ready.add(task) end
  end
  task.state, task.since = 'waiting', now
end

function ops.commit(id, run, outcome, body)
  if body then outcome.envelope.body = body end
  local task = hosts.held(id, run)
  if not task then return 'fenced' end
  if task.deadline and task.deadline <= now then tasks.expire(task) end
  if task.ended then
    hosts.drop(task)
    return 'fenced'
  end
  local kind = outcome.kind
  local refusal = check[kind] and check[kind](task, outcome)
  if refusal then return refusal end
  hosts.drop(task)
  if outcome.sampled ~= nil then task.sampled = outcome.sampled end
  apply[kind](task, outcome, edit_queue(addresses.queue_name(task.to)))
  return 0
end

-- succeed: commit an outcome that is only a result, which spares decoding it.
function ops.succeed(id, run, body)
  return ops.commit(id, run, {kind = 'done', envelope = {body = body}})
end

-- report: append a handler's progress and data to its log. Replies: 0 | a refusal (nothing written).
function ops.report(id, run, envelopes)
  local task = hosts.fenced(id, run)
  if not task then return refuse('fenced') end
  if memory.is_over(memory.REFUSE_SUBTASKS, 0) then return memory.refusal() end
  for _, envelope in ipairs(envelopes) do
    events.append(task, envelope)
    if envelope.kind == 'progress' then
      if envelope.to then forwarding.send(task, envelope.to, envelope.via, envelope.text or '') end
      if task.progress_to then forwarding.send(task, task.progress_to, task.progress_via, envelope.text or '') end
    end
  end
  return 0
end

-- mark_alone: record whether this is the only handler executing on its host. Replies: 0.
function ops.mark_alone(id, run, alone)
  local task = hosts.fenced(id, run)
  if task then
    task.alone = alone or nil
    save(task)
  end
  return 0
end
