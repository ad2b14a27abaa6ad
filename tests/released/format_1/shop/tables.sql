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
CREATE INDEX ix_queue_jobs_next ON queue_jobs (state, queue, due, id);
CREATE INDEX ix_queue_jobs_label ON queue_jobs (label, id) WHERE label IS NOT NULL;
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
CREATE TABLE orders (
	id INTEGER NOT NULL, 
	token VARCHAR(43) NOT NULL, 
	fingerprint VARCHAR(64) NOT NULL, 
	placed_at DATETIME NOT NULL, 
	name VARCHAR(100) NOT NULL, 
	email VARCHAR(254) NOT NULL, 
	address TEXT NOT NULL, 
	vat_percent INTEGER NOT NULL, 
	invoice_pdf BLOB, 
	invoice_sent_at DATETIME, 
	needs_review BOOLEAN NOT NULL, 
	PRIMARY KEY (id), 
	UNIQUE (token), 
	UNIQUE (fingerprint)
);
CREATE INDEX ix_orders_placed_at ON orders (placed_at);
CREATE TABLE loyalty_accounts (
	email VARCHAR(254) NOT NULL, 
	points INTEGER NOT NULL, 
	PRIMARY KEY (email)
);
CREATE TABLE reports (
	month DATE NOT NULL, 
	csv TEXT NOT NULL, 
	made_at DATETIME NOT NULL, 
	PRIMARY KEY (month)
);
CREATE TABLE order_lines (
	id INTEGER NOT NULL, 
	order_id INTEGER NOT NULL, 
	name VARCHAR(100) NOT NULL, 
	quantity INTEGER NOT NULL, 
	unit_cents INTEGER NOT NULL, 
	PRIMARY KEY (id), 
	FOREIGN KEY(order_id) REFERENCES orders (id)
);
CREATE INDEX ix_order_lines_order_id ON order_lines (order_id);
