local function drop_blob(digest)
  call('HDEL', prefix .. 'blobs', digest)
  call('UNLINK', prefix .. 'chunks:' .. digest)
end

-- Drops a blob, and adds it to `index` if there is one: by its path if it is kept at a URL, and else by its digest.
local function sweep_blob(digest, index, time)
  if index ~= '' then
    local key = prefix .. 'chunks:' .. digest
    local upload = string.match(call('HGET', prefix .. 'blobs', digest) or '', '^(.*):1$')
    local small = upload and call('HSTRLEN', key, upload .. ':0') <= 256 and call('HGET', key, upload .. ':0')
    local path = small and string.match(small, '^\193headrace blob at (' .. digest .. '/.+)$')
    call('ZADD', prefix .. 'i:' .. index, time, path or digest)
  end
  drop_blob(digest)
end
