-- A job's large arguments are its body, which has a key of its own; see store/redis/bodies.py.
-- A body is written with an expiry, and the script that stores its job makes it last.

function keep_body(header)
  if header.body then redis.call('PERSIST', header.body) end
end

function delete_body(header)
  if header.body then redis.call('UNLINK', header.body) end
end

-- For a job whose payload has been replaced by one that may have its arguments in it again.
function delete_body_unless_in(header, payload)
  if header.body and (header_of(payload) or {}).body ~= header.body then delete_body(header) end
end
