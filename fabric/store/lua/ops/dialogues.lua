-- A `viewer` is {address, owner}: the agent that is being asked, and with no owner one who sees all.

local MOST_PUSHES, NOTES_SEARCHED, MOST_BYTES = 10, 20, 8388608

local function visible(id, viewer)
  local task = load_task(id)
  if not task or not task.dialogue then return nil end
  if viewer.address and viewer.address ~= (task.first or task.to) then return nil end
  return (not viewer.owner or viewer.owner == task.dialogue.owner) and task or nil
end

local function put_push(task, config, sealed)
  memory.count(#sealed)
  call('HSET', prefix .. 'pushes:' .. task.id, config, sealed)
  task.dialogue.pushed = true
  save(task)
end

-- open_dialogue: `post` a task with its dialogue, {owner, context, message, push}. Replies: as `post`.
function ops.open_dialogue(envelope, opening, body)
  local verdict = ops.post(envelope, false, body)
  if type(verdict) == 'table' then return verdict end
  local task = load_task(verdict == 0 and envelope.id or verdict)
  if not task or task.dialogue then return verdict end
  task.dialogue = {owner = opening.owner, context = opening.context}
  dialogues.say(task, opening.message)
  dialogues.update(task)
  if opening.push then put_push(task, unpack(opening.push)) end
  return verdict
end

local function latest_note(task)
  local latest = task.events and load_list('events:' .. task.id, -NOTES_SEARCHED, -1) or {}
  for back = #latest, 1, -1 do
    local kind = latest[back].kind
    if kind == 'resumed' or kind == 'question' then return nil end
    if kind ~= 'data' then return {task.events - #latest + back, latest[back]} end
  end
end

local function history_of(task, most)
  local entries, bytes = {}, 0
  for back = 1, math.min(most, CHUNK) do
    local packed = bytes < MOST_BYTES and call('LINDEX', prefix .. 'dialogue:' .. task.id, -back)
    if not packed then break end
    local entry = decode(packed)
    if type(entry) == 'number' then entry = {entry, decode(call('LINDEX', prefix .. 'events:' .. task.id, entry - 1))} end
    entries[back], bytes = entry, bytes + #packed
  end
  return entries, bytes
end

-- Also returns about how many bytes it has.
local function record_of(task, history, with_result)
  local dialogue, messages, bytes = task.dialogue, history_of(task, history)
  local result = with_result and task.state == 'done' and records.body(task.id) or nil
  return {
    id = task.id, context = dialogue.context, state = dialogue.state, at = dialogue.at, change = dialogue.change,
    answered = dialogue.answered, logged = task.events, run = task.run, causes = task.causes,
    note = task.shown_at and {task.shown_at, callers.question(task)} or not task.ended and latest_note(task) or nil,
    result = result, history = messages,
  }, bytes + #(result or '')
end

-- dialogue: a task as A2A shows it, with its latest `history` messages, the newest first. With `waits`, the reply
-- for a working task is 0, and the caller is told of its next event. Replies: a DialogueRecord | 0 | a refusal.
function queries.dialogue(id, viewer, history, with_result, waits)
  local task = visible(id, viewer)
  if not task then return refuse('gone', id) end
  if waits and task.dialogue.state == 'working' then
    notices.enlist(task, 'readers')
    return 0
  end
  return (record_of(task, history, with_result))
end

-- list_dialogues: those that match {owner, address, context, state, since}, the latest changed first.
-- A page of large ones ends early. Replies: a Page.
function queries.list_dialogues(filter, after, count, history, with_results)
  local key = dialogues.index(filter.owner, filter.address, filter.context, filter.state)
  local oldest, bytes = dialogues.stamp(filter.since or 0), 0
  local members = call('ZREVRANGEBYLEX', key, after and '(' .. after or '+', '[' .. oldest, 'LIMIT', 0, count + 1)
  local page = {records = {}, total = call('ZLEXCOUNT', key, '[' .. oldest, '+')}
  for place, member in ipairs(members) do
    if place > count or bytes > MOST_BYTES then
      page.next = members[place - 1]
      break
    end
    local record, size = record_of(load_task(string.sub(member, #oldest + 1)), history, with_results)
    page.records[place], bytes = record, bytes + size
  end
  return page
end

-- put_push: store a push config, or with false delete it. Replies: whether it had room | a refusal.
function ops.put_push(id, viewer, config, sealed)
  local task, key = visible(id, viewer), prefix .. 'pushes:' .. id
  if not task then return refuse('gone', id) end
  if not sealed then
    call('HDEL', key, config)
    return true
  end
  if call('HEXISTS', key, config) == 0 and call('HLEN', key) >= MOST_PUSHES then return false end
  if memory.is_over(memory.REFUSE_OUTSIDERS, #sealed) then return memory.refusal() end
  put_push(task, config, sealed)
  return true
end

-- pushes: a task's push configs. Replies: each id followed by its config | a refusal.
function queries.pushes(id, viewer)
  if not visible(id, viewer) then return refuse('gone', id) end
  return call('HGETALL', prefix .. 'pushes:' .. id)
end
