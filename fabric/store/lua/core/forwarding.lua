-- forwarding: a task's progress notes, as messages to a person or a channel.

-- A note's message is named by its text, so a rerun that says it again sends nothing.
function forwarding.send(task, address, channel, text)
  if addresses.is_for_people(task.to) then return end
  local refusal = addresses.check(address) or trees.check_growth(task, 1)
  if refusal then
    local why = refusal.refused == 'budget' and refusal.detail or 'nothing has that address'
    if not task.unforwarded then events.append(task, {kind = 'progress', text = 'not forwarded to ' .. address .. ': ' .. why}) end
    task.unforwarded = true
    return
  end
  local id = string.sub(redis.sha1hex(task.id .. address .. '\n' .. text), 1, 32)
  if text == '' or load_task(id) then return end
  local body = cjson.encode({text = text, intent = 'progress', channels = channel and {channel}})
  local envelope = {kind = 'dispatch', id = id, to = address, body = body, trace = not task.linked and task.trace or nil}
  -- A channel's mail keeps its order only under a key.
  if addresses.queue_name(address) == address then envelope.key = task.id end
  local message = tasks.create(envelope, task, false)
  -- Progress is never urgent, and is no request that a rerun must make again.
  message.priority, message.scope = message.priority == 'bulk' and 'bulk' or nil, 'progress'
  tasks.start(message, envelope)
end

local function source_of(message)
  return message and message.scope == 'progress' and load_task(message.parent)
end

-- The provider's id of the message that shows this note's forerunner at `address`, if there is one.
function forwarding.shown(message, channel, address)
  local source = source_of(message)
  local shown = source and source.shown and source.shown[message.to] and source.shown[message.to][channel]
  return shown and shown[1] == address and shown[2] or nil
end

function forwarding.note_shown(message, channel, address, provider_id)
  local source = source_of(message)
  if not source then return end
  source.shown = source.shown or {}
  source.shown[message.to] = source.shown[message.to] or {}
  source.shown[message.to][channel] = {address, provider_id}
  save(source)
end

function forwarding.forget_shown(message)
  local source = source_of(message)
  if not (source and source.shown) then return end
  source.shown[message.to] = nil
  save(source)
end
