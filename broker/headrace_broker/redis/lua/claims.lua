#!lua flags=no-writes
-- Gives the ids that a member claims, and their data.
local ids = call('SMEMBERS', prefix .. 'claims:' .. ARGV[1])
return {ids, ask_each('HMGET', prefix .. 'tasks', ids)}
