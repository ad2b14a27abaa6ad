CREATE TABLE public.customer (
    id integer NOT NULL,
    name character varying(50) NOT NULL
);
CREATE TABLE public.queue_jobs (
    id character varying(32) NOT NULL COLLATE pg_catalog."C",
    queue character varying(64) NOT NULL COLLATE pg_catalog."C",
    state character varying(10) NOT NULL COLLATE pg_catalog."C",
    due double precision NOT NULL,
    token character varying(64) NOT NULL COLLATE pg_catalog."C",
    label character varying(191) COLLATE pg_catalog."C",
    title character varying(255) NOT NULL COLLATE pg_catalog."C",
    notes bytea,
    payload bytea NOT NULL
);
CREATE TABLE public.queue_once (
    name character varying(32) NOT NULL COLLATE pg_catalog."C",
    created double precision NOT NULL
);
CREATE TABLE public.queue_records (
    name character varying(191) NOT NULL COLLATE pg_catalog."C",
    expires double precision,
    value bytea NOT NULL
);
ALTER TABLE ONLY public.customer
    ADD CONSTRAINT customer_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.queue_jobs
    ADD CONSTRAINT queue_jobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.queue_once
    ADD CONSTRAINT queue_once_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.queue_records
    ADD CONSTRAINT queue_records_pkey PRIMARY KEY (name);
CREATE INDEX ix_queue_jobs_label ON public.queue_jobs USING btree (label, id) WHERE (label IS NOT NULL);
CREATE INDEX ix_queue_jobs_next ON public.queue_jobs USING btree (state, queue, due, id);
CREATE INDEX ix_queue_once_created ON public.queue_once USING btree (created);
CREATE INDEX ix_queue_records_expires ON public.queue_records USING btree (expires) WHERE (expires IS NOT NULL);
