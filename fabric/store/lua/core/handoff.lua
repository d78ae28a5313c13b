-- handoff: a task moves to another address under the same id and deadline.

local KEPT_PROGRESS, KEPT_CAUSES, NO_CHAIN = 20, 20, {}

-- The addresses still to try. Until its first handoff, a task follows its agent's current chain.
function handoff.chain(task)
  if task.chain then return task.chain end
  local spec = addresses.spec(task.to)
  return spec and spec.handoff or NO_CHAIN
end

function handoff.has_somewhere_up(task)
  for _, address in ipairs(handoff.chain(task)) do
    if addresses.spec(address) and breaker.is_up(load_queue(addresses.queue_name(address))) then return true end
  end
  return false
end

function handoff.begin_visit(task, address)
  if task.question then questions.close(task, 'withdrawn') end
  if task.route then routes.forget(task, true) end
  if task.farewell then errands.leave(task) end
  task.to, task.on_hold = address, nil
  task.arrived = now
  task.attempt, task.spent_attempts, task.crashes, task.solo_crashes = nil, nil, nil, nil
  task.taken, task.receivers, task.error, task.decided = nil, nil, nil, nil
end

-- `causes`, followed by why each earlier address gave the task up, the latest first.
function handoff.with_earlier(task, causes)
  local earlier = task.hop and load_list('handoffs:' .. task.id, -KEPT_CAUSES, -1) or NO_CHAIN
  for place = #earlier, 1, -1 do
    for _, cause in ipairs(earlier[place].causes) do causes[#causes + 1] = cause end
  end
  while #causes > KEPT_CAUSES do table.remove(causes, KEPT_CAUSES / 2) end
  return causes
end

local function recent_progress(task)
  local texts = {}
  for _, event in ipairs(task.events and load_list('events:' .. task.id, -KEPT_PROGRESS, -1) or NO_CHAIN) do
    if event.kind == 'handoff' then texts = {} elseif event.kind == 'progress' then texts[#texts + 1] = event.text end
  end
  return texts
end

local function move(task, address, chain, causes)
  local excess = trees.hop_excess(task)
  if excess then return tasks.fail(task, 'budget', excess) end
  local record = {address = task.to, to = address, causes = causes, progress = recent_progress(task)}
  call('RPUSH', prefix .. 'handoffs:' .. task.id, encode(record))
  events.append(task, {kind = 'handoff', to = address, causes = causes})
  tasks.cancel_children(task, 'cancelled')
  mailbox.leave(task)
  task.first, task.hop, task.chain = task.first or task.to, (task.hop or 0) + 1, chain
  tasks.count_open(task, -1)
  handoff.begin_visit(task, address)
  tasks.count_open(task, 1)
  mailbox.enter(task)
end

-- Go on to the next address of the chain, or fail past its end.
function handoff.give_up(task, causes)
  local chain = handoff.chain(task)
  for place, address in ipairs(chain) do
    if not addresses.check(address, task.key) then return move(task, address, {unpack(chain, place + 1)}, causes) end
  end
  -- A person who was only told of the failure did not cause it.
  if task.hop and addresses.is_for_people(task.to) then
    local own = causes
    causes = handoff.with_earlier(task, {})
    for _, cause in ipairs(own) do causes[#causes + 1] = cause end
    return tasks.finish(task, causes)
  end
  tasks.finish(task, handoff.with_earlier(task, causes))
end

-- A handler's own choice. Should that address fail, its chain comes before the rest of this one.
function handoff.to_chosen(task, address, causes)
  local chain, seen = {}, {[address] = true}
  for _, part in ipairs({addresses.spec(address).handoff or NO_CHAIN, handoff.chain(task)}) do
    for _, next_address in ipairs(part) do
      if not seen[next_address] then chain[#chain + 1], seen[next_address] = next_address, true end
    end
  end
  move(task, address, chain, causes)
end
