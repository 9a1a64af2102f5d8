package Reltool::Everything;

# One cluster that holds every kind of relation and index, all of them bloated.

use strict;
use warnings;

use Exporter qw(import);
use Reltool::Cluster;
use Reltool::Server qw(default_server);

our @EXPORT_OK = qw(everything_cluster fill_cluster bloat_cluster);

my $INDEX_TYPES = <<'SQL';
CREATE EXTENSION bloom;
CREATE EXTENSION pg_trgm;
CREATE TABLE indexed (
    id int PRIMARY KEY, small int, word text, tags int[], doc jsonb, words tsvector, spot point,
    span int4range, EXCLUDE USING gist (span WITH &&));
CREATE INDEX indexed_duplicates ON indexed (small);
CREATE INDEX indexed_partial ON indexed (lower(word) DESC) INCLUDE (small) WITH (fillfactor = 10)
    WHERE id % 2 = 0;
CREATE INDEX indexed_hash ON indexed USING hash (small);
CREATE INDEX indexed_gist ON indexed USING gist (spot);
CREATE INDEX indexed_quad ON indexed USING spgist (spot);
CREATE INDEX indexed_radix ON indexed USING spgist (word);
CREATE INDEX indexed_array ON indexed USING gin (tags) WITH (fastupdate = off);
CREATE INDEX indexed_pending ON indexed USING gin (doc, words);
CREATE INDEX indexed_trigram ON indexed USING gin (word gin_trgm_ops) WITH (fastupdate = off);
CREATE INDEX indexed_brin ON indexed USING brin (id) WITH (pages_per_range = 2);
CREATE INDEX indexed_bloom ON indexed USING bloom (id, small);
INSERT INTO indexed
SELECT g, nullif(g % 20, 0), CASE WHEN g % 50 > 0 THEN left(md5(g::text), 6) END, ARRAY[g % 7, 100 + g],
       jsonb_build_object('k', g % 30), ('w' || g % 40)::tsvector,
       CASE WHEN g % 40 > 0 THEN point(g % 61, g / 61) END, int4range(2 * g, 2 * g + 1)
FROM generate_series(1, 2000) g;
SELECT brin_summarize_new_values('indexed_brin');

CREATE TABLE posting_tree AS SELECT g AS id, '{1}'::int[] AS tags FROM generate_series(1, 4000) g;
CREATE INDEX ON posting_tree USING gin (tags);
SQL

my $RELATION_KINDS = <<'SQL';
CREATE TABLE parted (id int PRIMARY KEY, note text) PARTITION BY RANGE (id);
CREATE TABLE parted_low PARTITION OF parted FOR VALUES FROM (0) TO (300) TABLESPACE outside;
CREATE TABLE parted_rest PARTITION OF parted DEFAULT;
INSERT INTO parted SELECT g, md5(g::text) FROM generate_series(1, 600) g;

CREATE TABLE parent (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, dropped text, note text);
CREATE TABLE child (extra int, doubled int GENERATED ALWAYS AS (extra * 2) STORED) INHERITS (parent);
CREATE INDEX ON child (id) TABLESPACE outside;
INSERT INTO parent (dropped, note) SELECT 'x', md5(g::text) FROM generate_series(1, 300) g;
INSERT INTO child (id, note, extra) SELECT g, md5(g::text), g FROM generate_series(1, 300) g;
ALTER TABLE parent DROP COLUMN dropped;

CREATE MATERIALIZED VIEW summary AS SELECT * FROM parted;
CREATE UNIQUE INDEX ON summary (id);
CREATE MATERIALIZED VIEW unpopulated AS SELECT 1 AS id WITH NO DATA;

CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY, spot point);
CREATE INDEX ON unlogged USING gist (spot);
INSERT INTO unlogged SELECT g, point(g % 31, g / 31) FROM generate_series(1, 1000) g;

CREATE TABLE toasted (id int PRIMARY KEY, body text);
ALTER TABLE toasted ALTER body SET STORAGE EXTERNAL;
INSERT INTO toasted SELECT g, repeat(md5(g::text), 200) FROM generate_series(1, 30) g;

CREATE SCHEMA "odd.schema";
CREATE TABLE "odd.schema"."a ""quoted"",
broken näme" (id int PRIMARY KEY);
INSERT INTO "odd.schema"."a ""quoted"",
broken näme" SELECT generate_series(1, 500);

CREATE SEQUENCE counter;
SELECT nextval('counter');
CREATE FOREIGN DATA WRAPPER nowhere;
CREATE SERVER nowhere FOREIGN DATA WRAPPER nowhere;
CREATE FOREIGN TABLE remote (id int) SERVER nowhere;

SELECT lo_from_bytea(50000 + g, convert_to(string_agg(md5(g || '.' || i), ''), 'UTF8'))
FROM generate_series(1, 12) g, generate_series(1, 200) i GROUP BY g;
SQL

my $IN_PLACE_TABLESPACE = <<'SQL';
SET allow_in_place_tablespaces = on;
CREATE TABLESPACE inside LOCATION '';
CREATE TABLE in_place (id int PRIMARY KEY USING INDEX TABLESPACE inside) TABLESPACE inside;
INSERT INTO in_place SELECT generate_series(1, 500);
SQL

# A name that is not valid UTF-8.
my $LATIN1_TABLE = <<"SQL";
CREATE TABLE "caf\xE9" (id int PRIMARY KEY);
INSERT INTO "caf\xE9" SELECT generate_series(1, 500);
SQL

my $BLOAT_TABLES = <<'SQL';
UPDATE indexed SET small = small + 1 WHERE id % 11 = 0;
UPDATE parted SET note = 'updated' WHERE id % 5 = 0;
BEGIN;
INSERT INTO unlogged SELECT g, point(g, g) FROM generate_series(-300, -1) g;
ROLLBACK;
SELECT format('DELETE FROM ONLY %1$s WHERE hashint4(id + %2$s) %% 3 = 0 OR id > (SELECT max(id) * 0.8 FROM ONLY %1$s)',
              oid::regclass, :round)
FROM pg_class WHERE relkind = 'r' AND oid >= 16384 \gexec
SQL

my $BLOAT_CATALOGS = <<'SQL';
SELECT format('CREATE TABLE passing_%s (id int PRIMARY KEY, note text DEFAULT ''x'')', g),
       format('DROP TABLE passing_%s', g)
FROM generate_series(1, 10) g \gexec
CREATE ROLE passing;
DROP ROLE passing;
BEGIN;
CREATE TABLE aborted (id int PRIMARY KEY);
ROLLBACK;
SQL

# Creates the relations in a running cluster. Options: in_place_tablespace => 0 leaves that out.
sub fill_cluster {
    my ($cluster, %options) = @_;
    $cluster->create_tablespace('outside');
    $cluster->psql($INDEX_TYPES . $RELATION_KINDS, env => { PGCLIENTENCODING => 'UTF8' });
    $cluster->psql($IN_PLACE_TABLESPACE)
      if ($options{in_place_tablespace} // 1)
      && $cluster->try_psql('SHOW allow_in_place_tablespaces')->{exit} == 0;
    $cluster->psql(q{CREATE DATABASE "latin.1" TEMPLATE template0 ENCODING 'LATIN1'});
    $cluster->psql($LATIN1_TABLE, db => 'latin.1');
    $cluster->psql('VACUUM FULL pg_class, pg_attribute, pg_database');
    return $cluster;
}

# Leaves dead rows in every table and in the catalogs. Each round deletes other rows.
sub bloat_cluster {
    my ($cluster, $round) = @_;
    my %vars = (vars => { round => $round // 1 });
    $cluster->psql(<<~"SQL", %vars);
        $BLOAT_TABLES
        $BLOAT_CATALOGS
        REFRESH MATERIALIZED VIEW CONCURRENTLY summary;
        SELECT lo_unlink(oid) FROM pg_largeobject_metadata ORDER BY oid DESC LIMIT 4;
        ALTER DATABASE template0 ALLOW_CONNECTIONS true;
        \\connect template0
        $BLOAT_CATALOGS
        \\connect postgres
        ALTER DATABASE template0 ALLOW_CONNECTIONS false;
        SQL
    $cluster->psql(qq{DELETE FROM "caf\xE9" WHERE id % 5 = :round}, db => 'latin.1', %vars);
    return $cluster;
}

# A stopped cluster, filled and bloated. Takes the options of Reltool::Cluster->new; those left out
# vary with the server's version, so that a loop over the versions covers them all.
sub everything_cluster {
    my (%options) = @_;
    my $server    = $options{server} // default_server();
    my $major     = $server->major;
    my $cluster   = Reltool::Cluster->new(
        checksums    => $major % 2 == 0,
        wal_segsize  => (1, 4, 16)[ $major % 3 ],
        group_access => $major % 4 < 2,
        %options
    )->start;
    return bloat_cluster(fill_cluster($cluster))->stop;
}

1;
