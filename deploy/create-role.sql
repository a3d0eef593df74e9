-- An ordinary role, because row-level security does not apply to a superuser. Needs psql 15 or later.
\getenv password DATABASE_PASSWORD
CREATE ROLE agenthost LOGIN NOSUPERUSER NOBYPASSRLS PASSWORD :'password';
CREATE DATABASE agenthost OWNER agenthost;
-- The image starts the superuser with the same password, which the application's containers can read.
ALTER ROLE postgres PASSWORD NULL;
