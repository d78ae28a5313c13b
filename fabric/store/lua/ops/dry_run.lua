-- recipients: where a post would go. Replies: a topic's subscribers, or else the address itself | a refusal.
function queries.recipients(envelope)
  return tasks.check_addresses(envelope) or addresses.spec(envelope.to).subscribers or {envelope.to}
end
