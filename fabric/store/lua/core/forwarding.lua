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
  local message = tasks.create(envelope, task, false)
  -- Progress is never urgent, and is no request that a rerun must make again.
  message.priority, message.scope = message.priority == 'bulk' and 'bulk' or nil, 'progress'
  tasks.start(message, envelope)
end
