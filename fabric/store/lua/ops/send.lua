-- The two ends of one try at a send. What is stored before it is how a cut-off send is noticed.

-- A repeat must reach the provider while it still remembers the first.
local SAFE_SHARE_OF_WINDOW = 0.9
-- For how long a provider that could say what became of a send, but does not answer, keeps a fallback waiting.
local LOOKUP_PATIENCE = 600000
local THREADS_FOR = 7 * 86400000

local function count(queue, verdict, seconds)
  queue.sends = queue.sends or {}
  queue.sends[verdict], queue.send_seconds = (queue.sends[verdict] or 0) + 1, (queue.send_seconds or 0) + seconds
end

-- Mail straight to a channel may go on to wait for a receipt or an answer, and must wake whatever the limits are.
local function set_past_send(task, is_sent)
  if task.has_fallback then return end
  task.past_send = is_sent and true or nil
  save(task)
end

-- A `covered` try repeated another within the provider's window, so it adds no copy.
local function doubt_open_try(ledger)
  local try = ledger.open
  ledger.open = nil
  if try.covered or ledger.sent and ledger.sent.by == try.by then return end
  ledger.doubt, ledger.copies = try, (ledger.copies or 0) + 1
end

local function mark_sent(id, ledger, try, provider_id)
  deliveries.mark_sent(id, ledger, try, provider_id)
  if try.edits and provider_id then forwarding.note_shown((deliveries.find(id)), try.channel, try.edits, provider_id) end
end

local function notice_cut_off(ledger, task)
  count(edit_queue('channel:' .. ledger.open.channel), 'unknown', 0)
  local text = 'unknown: a send on ' .. ledger.open.channel .. ' was cut off, so it may have been sent'
  events.append(task, {kind = 'retry', text = text})
  doubt_open_try(ledger)
end

-- A send that the router knows of does not stand in the way of another, such as an escalation.
local function unreported_send(ledger, task)
  local sender = ledger.sent and load_task(ledger.sent.by)
  return sender and (sender == task or sender.state ~= 'done') and ledger.sent
end

-- What an earlier try that was cut off means for this one: a reply that stops it, or whether it is covered.
local function weigh_doubt(ledger, channel, intent)
  local doubt = ledger.doubt
  if not doubt then return nil, false end
  local is_same, age = doubt.channel == channel, now - doubt.at
  local is_in_window = age < (doubt.window or 0) * SAFE_SHARE_OF_WINDOW
  if is_same and is_in_window then return nil, true end
  if is_same and doubt.can_ask then
    if not intent.not_found then return {verdict = 'ask', at = now, tried_at = doubt.at, key = ledger.keys and ledger.keys[channel]} end
    ledger.doubt, ledger.copies = nil, ledger.copies - 1
    return nil, false
  end
  if not doubt.closed and (is_in_window or doubt.can_ask and age < LOOKUP_PATIENCE) then
    return {verdict = 'elsewhere', channel = doubt.channel}
  end
  if doubt.never_resend or ledger.copies > 1 then
    return {verdict = 'review', channel = doubt.channel, copies = ledger.copies}
  end
  return nil, false
end

local function label(keeper, channel, labels)
  funnel.catch_up(keeper)
  keeper.tried_on = channel
  if not labels then return end
  keeper.template, keeper.variant, keeper.action, keeper.intent = labels.template, labels.variant, labels.action, labels.intent
end

-- begin_send: store the intent to send, and take a turn under the channel's limits.
-- Replies: a table in the form of Clearance | a refusal. Only after "go" may the handler send.
function ops.begin_send(id, run, intent)
  local task = hosts.fenced(id, run)
  if task and task.deadline and task.deadline <= now then tasks.expire(task) end
  if not task or task.ended then return refuse('fenced') end
  local channel, keeper = string.sub(task.to, #'channel:' + 1), deliveries.find(intent.delivery)
  if keeper then label(keeper, channel, intent.labels) end
  local queue, ledger = edit_queue(task.to), deliveries.edit(intent.delivery)
  if ledger.open then notice_cut_off(ledger, task) end
  if intent.found and ledger.doubt then mark_sent(intent.delivery, ledger, ledger.doubt, intent.provider_id) end

  local sent = unreported_send(ledger, task)
  set_past_send(task, sent)
  if sent then
    sent.by = id
    if task.promised then pacing.end_promise(task) end
    return {verdict = 'sent', channel = sent.channel, at = sent.at, provider_id = sent.provider_id}
  end
  local stop, covered = weigh_doubt(ledger, channel, intent)
  if stop then return stop end
  if pacing.needs_day(queue, intent.day_ends) then return {verdict = 'day', at = now} end
  if intent.key then
    ledger.keys = ledger.keys or {}
    ledger.keys[channel] = ledger.keys[channel] or intent.key
  end
  local key = ledger.keys and ledger.keys[channel]
  if intent.needs_key and not key then return {verdict = 'key'} end
  if task.promised then pacing.end_promise(task) end
  local pause = intent.recipient and pacing.recipient_wait(queue, intent.recipient)
  if pause or not pacing.take_turn(queue) then return {verdict = 'wait', pause = pause} end
  if intent.recipient then pacing.count_recipient(queue, intent.recipient) end
  local try = {by = id, channel = channel, at = now}
  if covered then try.covered = true end
  if queue.quota_ends then try.day = queue.quota_ends end
  for name, value in pairs(intent.terms) do try[name] = value end
  ledger.open = try
  if keeper and keeper.to ~= task.to then questions.note_later_mail(keeper, channel) end
  local clearance = {verdict = 'go', at = now}
  if key then clearance.key = key end
  if try.edits then clearance.provider_id = forwarding.shown(keeper, channel, try.edits) end
  if keeper and keeper.via == channel then clearance.thread = call('HGET', deliveries.threads_key(keeper.to), channel) or nil end
  return clearance
end

-- end_send: store the provider's verdict on the open try.
-- Replies: 0 after a success | a table in the form of Setback | a refusal.
function ops.end_send(id, run, delivery, ending)
  local task = hosts.held(id, run)
  if not task then return refuse('fenced') end
  local queue, ledger, verdict = edit_queue(task.to), deliveries.edit(delivery), ending.verdict
  local try = ledger.open or {}
  count(queue, verdict, ending.seconds)
  if verdict == 'unknown' and ledger.open then doubt_open_try(ledger) end
  ledger.open = nil
  if verdict == 'sent' then
    if ending.edited then try.edited = true end
    mark_sent(delivery, ledger, try, ending.provider_id)
    pacing.count_success(queue)
    if queue.failures then breaker.close(queue) end
    set_past_send(task, true)
    return 0
  end

  local keeper = deliveries.find(delivery)
  if keeper then keeper.setback = verdict end
  if verdict ~= 'unknown' then pacing.refund(queue, try.day) end
  if verdict == 'permanent' or verdict == 'refused' then
    if ledger.doubt and ledger.doubt.channel == try.channel then ledger.doubt.closed = true end
  elseif verdict == 'throttled' or ending.retry_after then
    pacing.hold(queue, ending.retry_after)
    task.throttled_at = task.throttled_at or now
    save(task)
  end
  local outage = pacing.outage(queue)
  return {waited = now - (task.throttled_at or now), outage = outage and outage - now or 0, copies = ledger.copies}
end

-- receipt: take in a table in the form of News.
-- Replies: "unknown" | "taken" | "followed", if the address that the delivery went to is known.
function ops.receipt(channel, receipt)
  local trail = trails.receipt(channel, receipt)
  return not trail and 'unknown' or trail.follow and 'followed' or 'taken'
end

-- note_thread: Replies: 0.
function ops.note_thread(address, channel, thread)
  if not addresses.spec(address) then return 0 end
  call('HSET', deliveries.threads_key(address), channel, thread)
  call('PEXPIRE', deliveries.threads_key(address), THREADS_FOR)
  return 0
end

-- ledger: Replies: a table in the form of Ledger | false.
function queries.ledger(delivery)
  local _, ledger = deliveries.find(delivery)
  return ledger or false
end

local function story_of(task)
  local _, ledger = deliveries.find(questions.visit_id(task))
  if ledger and ledger.life ~= task.reopened then ledger = nil end
  local is_done = task.state == 'done' and not task.hop
  return {task = task, ledger = ledger, result = is_done and records.body(task.id) or nil}
end

-- story: what became of a message. Replies: a table in the form of Story | a refusal.
function queries.story(id)
  local task = load_task(id)
  return task and story_of(task) or refuse('gone', id)
end

-- stories: the same for a person's latest messages, the newest first.
function queries.stories(address, most)
  local stories = {}
  for _, id in ipairs(call('LRANGE', deliveries.history_key(address), 0, most - 1)) do
    local task = load_task(id)
    if task then stories[#stories + 1] = story_of(task) end
  end
  return stories
end
