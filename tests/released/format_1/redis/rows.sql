INSERT INTO customer VALUES (1, 'Ann');
INSERT INTO customer VALUES (2, 'Bob');
INSERT INTO queue_once VALUES ('cbad0e0ed795c6e734ec6e1b45415bd6', 1798897382.1999586);
INSERT INTO queue_records VALUES ('outbox:664166fae520fb4fc27af254', NULL, CAST('{"created":1798897386.0173047,"steps":[{"type":"job","id":"664166fae4d599adf14bd3e6","queue":"default","title":"Note","body":{"format":1,"job":"tests.released.jobs:Note","args":{"text":"outbox job"}},"timeout":60},{"type":"chain","id":"664166fae4d86158936a397f","steps":[{"type":"job","id":"664166fae4d8db67b8db8780","queue":"default","title":"Note","body":{"format":1,"job":"tests.released.jobs:Note","args":{"text":"outbox step 1"}},"timeout":60},{"type":"job","id":"664166fae4d98cf12a39e97a","queue":"default","title":"Note","body":{"format":1,"job":"tests.released.jobs:Note","args":{"text":"outbox step 2"}},"timeout":60}]}]}' AS BLOB));
INSERT INTO queue_records VALUES ('schema', NULL, CAST('1' AS BLOB));
