-- dialogues: what is kept beside a root task that was sent through A2A.
--
--   dialogue:ID         its messages: the caller's as they came, and the places of questions in its log
--   pushes:ID           its push configs by id, sealed
--   dialogues:DIGEST    one owner's at one agent, by the time of their last change of state. Each is in four
--                       of these, so that a page and its total cost the same under any filter.

function dialogues.index(owner, address, context, state)
  return prefix .. 'dialogues:' .. redis.sha1hex(encode({owner, address, context or false, state or false}))
end

-- Members sort as text.
function dialogues.stamp(at)
  return string.format('%012x', at)
end

local function file(task, command)
  local dialogue = task.dialogue
  local member = dialogues.stamp(dialogue.at) .. task.id
  for _, context in ipairs({false, dialogue.context}) do
    for _, state in ipairs({false, dialogue.state}) do
      local key = dialogues.index(dialogue.owner, task.first or task.to, context, state)
      if command == 'ZADD' then call('ZADD', key, 0, member) else call('ZREM', key, member) end
    end
  end
end

function dialogues.say(task, entry)
  local packed = encode(entry)
  memory.count(#packed)
  call('RPUSH', prefix .. 'dialogue:' .. task.id, packed)
end

-- Note the task's present state, and have it pushed.
function dialogues.update(task)
  local dialogue = task.dialogue
  if not dialogue then return end
  if dialogue.state then file(task, 'ZREM') end
  dialogue.state = task.ended and task.state or task.shown_at and 'asking' or 'working'
  dialogue.at, dialogue.change = now, (dialogue.change or 0) + 1
  file(task, 'ZADD')
  save(task)
  if task.shown_at then dialogues.say(task, task.shown_at) end
  for _, config in ipairs(dialogue.pushed and call('HKEYS', prefix .. 'pushes:' .. task.id) or {}) do
    local body = cjson.encode({task = task.id, config = config, change = dialogue.change})
    errands.send(task, body, task.id .. '/' .. config, task)
  end
end

function dialogues.forget(task)
  file(task, 'ZREM')
  call('UNLINK', prefix .. 'dialogue:' .. task.id, prefix .. 'pushes:' .. task.id)
end
