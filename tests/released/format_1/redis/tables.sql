PRAGMA journal_mode=wal;
CREATE TABLE queue_jobs (
	id VARCHAR(32) NOT NULL, 
	queue VARCHAR(64) NOT NULL, 
	state VARCHAR(10) NOT NULL, 
	due DOUBLE NOT NULL, 
	token VARCHAR(64) NOT NULL, 
	label VARCHAR(191), 
	title VARCHAR(255) NOT NULL, 
	notes BLOB, 
	payload BLOB NOT NULL, 
	PRIMARY KEY (id)
);
CREATE INDEX ix_queue_jobs_label ON queue_jobs (label, id) WHERE label IS NOT NULL;
CREATE INDEX ix_queue_jobs_next ON queue_jobs (state, queue, due, id);
CREATE TABLE queue_records (
	name VARCHAR(191) NOT NULL, 
	expires DOUBLE, 
	value BLOB NOT NULL, 
	PRIMARY KEY (name)
);
CREATE INDEX ix_queue_records_expires ON queue_records (expires) WHERE expires IS NOT NULL;
CREATE TABLE queue_once (
	name VARCHAR(32) NOT NULL, 
	created DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
CREATE INDEX ix_queue_once_created ON queue_once (created);
CREATE TABLE customer (
	id INTEGER NOT NULL, 
	name VARCHAR(50) NOT NULL, 
	PRIMARY KEY (id)
);
