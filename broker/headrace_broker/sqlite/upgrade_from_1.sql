-- `%` stands for the prefix of format 1. 0.1.0 looks at the format only when it connects, so every table gets a new
-- name, which makes each statement of a 0.1.0 process that is still running fail.

ALTER TABLE %fields RENAME TO $fields;
ALTER TABLE %scores RENAME TO $scores;
ALTER TABLE %parcels RENAME TO $bundles;
ALTER TABLE %members RENAME TO $members;
ALTER TABLE %tenures RENAME TO $consumers;
ALTER TABLE %holders RENAME TO $assignments;
ALTER TABLE %tasks RENAME TO $tasks;
ALTER TABLE %subscribers RENAME TO $subscribers;
ALTER TABLE %notices RENAME TO $notices;
ALTER TABLE %blobs RENAME TO $blobs;
ALTER TABLE %chunks RENAME TO $chunks;
ALTER TABLE %holds RENAME TO $blob_refs;

ALTER TABLE $bundles RENAME COLUMN parcel TO bundle;
ALTER TABLE $bundles ADD COLUMN sent REAL;
ALTER TABLE $tasks RENAME COLUMN lane TO subqueue;
ALTER TABLE $blobs RENAME COLUMN pin_ends TO reserved_until;
ALTER TABLE $blobs RENAME COLUMN unheld_since TO released_at;

-- Ending every consumer and lease hands the unread messages and the claimed tasks to the new processes.
DELETE FROM $consumers;
DELETE FROM $assignments;
DELETE FROM $subscribers;
DELETE FROM $notices;
UPDATE $members SET lease_ends = -9e999
