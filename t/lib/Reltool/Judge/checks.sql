-- The judge's checks of one table. Each returns its complaints, as "check: what is wrong".
-- They run in a scratch cluster, and edit its catalogs freely.

CREATE SCHEMA judge;
CREATE EXTENSION IF NOT EXISTS amcheck SCHEMA judge;
CREATE EXTENSION IF NOT EXISTS pageinspect SCHEMA judge;
CREATE EXTENSION IF NOT EXISTS pg_visibility SCHEMA judge;
SELECT set_config('search_path', 'public, judge, ' || string_agg(extnamespace::regnamespace::text, ', '), false)
FROM pg_extension WHERE extname IN ('amcheck', 'pageinspect', 'pg_visibility');
SET check_function_bodies = off;

CREATE VIEW judge.indexes AS
SELECT indexrelid::regclass AS index, indrelid::regclass AS heap, amname, indisvalid, indisready,
       indnkeyatts, indclass, indcollation, coalesce(pg_get_expr(indpred, indrelid), 'true') AS predicate
FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am a ON a.oid = relam;

CREATE FUNCTION judge.blocks(rel regclass) RETURNS SETOF int LANGUAGE sql AS $$
    SELECT generate_series(0, (pg_relation_size(rel) / current_setting('block_size')::int)::int - 1)
$$;

CREATE FUNCTION judge.plan_only(method text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('enable_' || m, (m = method)::text, true)
    FROM unnest('{seqscan,indexscan,bitmapscan,indexonlyscan}'::text[]) m;
END $$;

CREATE FUNCTION judge.check_heap(rel regclass) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    IF to_regproc('verify_heapam') IS NOT NULL THEN
        RETURN QUERY SELECT format('heap: (%s,%s): %s', blkno, offnum, msg)
                     FROM verify_heapam(rel, check_toast => true) LIMIT 3;
    END IF;
END $$;

-- Matches the TOAST pointers of the live rows, those in dropped columns too, with the live chunks.
CREATE FUNCTION judge.check_toast(rel regclass, toast regclass, none_dropped bool) RETURNS SETOF text
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY EXECUTE format($query$
        WITH live AS MATERIALIZED (
            SELECT i.* FROM judge.blocks($1) b, heap_page_items(get_raw_page($1::text, b)) i
            WHERE format('(%%s,%%s)', b, lp)::tid IN (SELECT ctid FROM ONLY %s)),
        pointers AS (
            SELECT attisdropped, get_byte(v, 10) + 256 * (get_byte(v, 11) + 256 * (get_byte(v, 12) + 256::int8 * get_byte(v, 13))) AS id
            FROM live, unnest(tuple_data_split($1, t_data, t_infomask, t_infomask2, t_bits)) WITH ORDINALITY a (v, n), pg_attribute
            WHERE attrelid = $1 AND attnum = n AND attlen = -1 AND substr(v, 1, 2) = '\x0112')
        SELECT format('toast: value %%s %%s', id, CASE WHEN attisdropped IS NULL THEN 'has no pointer'
                      WHEN chunks IS NULL THEN 'has no chunks' ELSE 'of a dropped column is still there' END)
        FROM pointers FULL JOIN (SELECT chunk_id::int8 AS id, count(*) AS chunks FROM %s GROUP BY 1) c USING (id)
        WHERE attisdropped IS NULL OR chunks IS NULL OR (attisdropped AND $2) ORDER BY id LIMIT 1000
        $query$, rel, toast) USING rel, none_dropped;
END $$;

CREATE FUNCTION judge.check_visibility(rel regclass) RETURNS SETOF text LANGUAGE sql AS $$
    (SELECT format('visible: %s is on an all-visible page', t) FROM pg_check_visible(rel) t LIMIT 3)
    UNION ALL
    (SELECT format('frozen: %s is on an all-frozen page', t) FROM pg_check_frozen(rel) t LIMIT 3)
    UNION ALL
    (SELECT format('map: the bits of block %s disagree with its page or each other', blkno)
     FROM pg_visibility(rel)
     WHERE (all_visible AND NOT pd_all_visible) OR (all_frozen AND NOT all_visible) LIMIT 3)
$$;

CREATE FUNCTION judge.check_structure(index regclass, method name) RETURNS SETOF text
LANGUAGE plpgsql AS $$
BEGIN
    IF method = 'btree' THEN
        EXECUTE format('SELECT bt_index_parent_check($1, heapallindexed => true, rootdescend => $2%s)',
                       (SELECT ', checkunique => true' FROM pg_proc
                        WHERE proname = 'bt_index_parent_check' AND 'checkunique' = ANY (proargnames)))
        USING index, (bt_metap(index::text)).version >= 4;
    ELSIF method = 'gin' AND to_regproc('gin_index_check') IS NOT NULL THEN
        PERFORM gin_index_check(index);
    END IF;
EXCEPTION WHEN OTHERS THEN
    RETURN NEXT format('amcheck: %s: %s', index, SQLERRM);
END $$;

-- The heap TIDs in an index that pageinspect can list; null for any other.
CREATE FUNCTION judge.entries(index regclass, method name) RETURNS tid[] LANGUAGE plpgsql AS $$
BEGIN
    IF method = 'hash' THEN
        RETURN ARRAY(SELECT (hash_page_items(page)).ctid
                     FROM judge.blocks(index) b, get_raw_page(index::text, b) page
                     WHERE hash_page_type(page) IN ('bucket', 'overflow'));
    ELSIF method <> 'btree' THEN
        RETURN NULL;
    END IF;
    DECLARE
        has_posting_lists bool := current_setting('server_version_num')::int >= 130000;
        result tid[];
    BEGIN
        EXECUTE format($q$
            SELECT ARRAY(SELECT %s
                FROM (SELECT s.blkno::int, s.btpo_next
                      FROM (SELECT b FROM judge.blocks($1) b WHERE b > 0 OFFSET 0) blocks,
                           bt_page_stats($1::text, b) s
                      WHERE s.type = 'l' OFFSET 0) leaf,
                     bt_page_items($1::text, leaf.blkno) item
                WHERE item.itemoffset > 1 OR leaf.btpo_next = 0)$q$,
            CASE WHEN has_posting_lists THEN 'unnest(coalesce(item.tids, ARRAY[item.ctid]))'
                 ELSE 'item.ctid' END)
        INTO result USING index;
        RETURN result;
    END;
END $$;

-- An entry may point only at the root of a HOT chain or at a dead line pointer, and every row needs
-- one. "decoded" maps the OIDs of the indexes that pageinspect cannot list to their TIDs.
CREATE FUNCTION judge.check_pointers(rel regclass, decoded jsonb) RETURNS SETOF text
LANGUAGE plpgsql AS $$
DECLARE
    limit_age int := (SELECT age(relfrozenxid) FROM pg_class WHERE oid = rel);
    roots tid[];
    too_old tid;
    entries tid[];
    i record;
BEGIN
    SELECT array_agg(t) FILTER (WHERE lp_flags > 1 OR (lp_flags = 1 AND t_infomask2 & 32768 = 0)),
           (array_agg(t) FILTER (WHERE t_infomask & 768 <> 768 AND t_xmin::text::bigint > 2
                                   AND age(t_xmin) > limit_age))[1]
    INTO roots, too_old
    FROM (SELECT format('(%s,%s)', b, lp)::tid AS t, lp_flags, t_xmin, t_infomask, t_infomask2
          FROM judge.blocks(rel) b, heap_page_items(get_raw_page(rel::text, b)) OFFSET 0) items;
    IF too_old IS NOT NULL THEN
        RETURN NEXT format('horizon: %s is not frozen, yet older than relfrozenxid', too_old);
    END IF;

    PERFORM judge.plan_only('seqscan');
    FOR i IN SELECT * FROM judge.indexes WHERE heap = rel AND indisready LOOP
        entries := coalesce((decoded ->> i.index::oid::text)::tid[], judge.entries(i.index, i.amname));
        CONTINUE WHEN entries IS NULL;

        -- A second entry for one TID is a stale one whose line pointer was reused. Only GIN, and a
        -- hash bucket that was split, hold a TID more than once.
        RETURN QUERY EXECUTE format($q$
            SELECT format('pointers: %%s has a stale entry for %%s', $1, t)
            FROM (SELECT unnest($2) EXCEPT %s SELECT unnest($3)) stale (t) LIMIT 3$q$,
            CASE WHEN i.amname IN ('gin', 'hash') THEN '' ELSE 'ALL' END)
        USING i.index, entries, roots;

        CONTINUE WHEN i.amname = 'btree' OR NOT i.indisvalid;
        RETURN QUERY EXECUTE format($q$
            SELECT format('pointers: %%s has no entry for %%s', $1, t)
            FROM (SELECT ctid FROM ONLY %s WHERE (%s) AND %s
                  INTERSECT SELECT unnest($3) EXCEPT SELECT unnest($2)) missing (t) LIMIT 3$q$,
            rel, i.predicate,
            CASE WHEN i.amname IN ('hash', 'hnsw', 'ivfflat')
                 THEN format('num_nulls(%s) = 0', pg_get_indexdef(i.index, 1, false)) ELSE 'true' END)
        USING i.index, entries, roots;
    END LOOP;
END $$;

-- Conditions that an index should be able to answer: null tests, which read all of it, and the
-- operators of each column's family, applied to values that the table holds.
CREATE FUNCTION judge.probes(target regclass) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    i record;
    key text;
    key_type oid;
    samples text[];
BEGIN
    SELECT * INTO i FROM judge.indexes WHERE index = target;
    FOR k IN 1 .. CASE i.amname WHEN 'btree' THEN 1 ELSE i.indnkeyatts END LOOP
        key := format('(%s)', pg_get_indexdef(target, k, false)) || coalesce(
            (SELECT format(' COLLATE %s.%I', collnamespace::regnamespace, collname)
             FROM pg_collation WHERE oid = i.indcollation[k - 1]), '');
        IF pg_index_column_has_property(target, k, 'search_nulls') THEN
            -- Older servers' BRIN forgets a range's first row if that is NULL (fixed in August 2023).
            IF i.amname <> 'brin' OR current_setting('server_version_num')::int <@ ANY (
                '{"[120016,130000)", "[130012,140000)", "[140009,150000)", "[150004,)"}'::int4range[]) THEN
                RETURN NEXT key || ' IS NULL';
            END IF;
            RETURN NEXT key || ' IS NOT NULL';
        END IF;

        EXECUTE format($q$
            SELECT array_agg(v::text), min(pg_typeof(v)::oid)
            FROM (SELECT %1$s FROM ONLY %2$s WHERE (%3$s) AND num_nulls(%1$s) = 0
                  ORDER BY hashtid(ctid) LIMIT 3) sample (v)$q$, key, i.heap, i.predicate)
        INTO samples, key_type;
        CONTINUE WHEN samples IS NULL;

        RETURN QUERY
        WITH operators AS (
            SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) AS name,
                   CASE WHEN amoprighttype = opcintype THEN '%L::' || format_type(key_type, -1)
                        WHEN amoprighttype = 'tsquery'::regtype
                            THEN 'quote_literal((tsvector_to_array(%L))[1])::tsquery'
                        ELSE 'box(%L::point, point(0, 0))' END AS operand,
                   row_number() OVER (ORDER BY amopstrategy) AS n, count(*) OVER () AS total
            FROM pg_opclass c JOIN pg_amop ON amopfamily = opcfamily AND amoplefttype = opcintype
                 JOIN pg_operator o ON o.oid = amopopr
            WHERE c.oid = i.indclass[k - 1] AND amoppurpose = 's'
              AND (amoprighttype = opcintype OR (opcintype, amoprighttype) IN
                   (('tsvector'::regtype, 'tsquery'::regtype), ('point'::regtype, 'box'::regtype)))
              AND (i.amname <> 'btree' OR amopstrategy IN (1, 3, 5)))
        SELECT format('%s %s %s', key, name, format(operand, sample))
        FROM operators, unnest(samples) WITH ORDINALITY s (sample, m)
        WHERE total < 3 OR n % cardinality(samples) = m - 1
        ORDER BY hashtext(name || m) LIMIT 6;
    END LOOP;
END $$;

-- The digest of a query's rows under one kind of scan; null if the plan does not use the index
-- (or, when none is named, any index) in that way.
CREATE FUNCTION judge.answer(query text, method text, index regclass) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    plan jsonb;
    digest text;
BEGIN
    query := format('SELECT count(*) || '' rows, hash '' || coalesce(sum(hashtextextended('
                    'ROW(q.*)::text COLLATE "C", 0)), 0) FROM (%s) q', query);
    PERFORM judge.plan_only(method);
    IF method <> 'seqscan' THEN
        EXECUTE 'EXPLAIN (FORMAT JSON, COSTS OFF) ' || query INTO plan;
        IF NOT jsonb_path_exists(plan,
            '$.** ? (@."Node Type" == $node && ($index == null || @."Index Name" == $index[*]))',
            jsonb_build_object(
                'node', CASE method WHEN 'indexscan' THEN 'Index Scan' ELSE 'Bitmap Index Scan' END,
                -- Early releases of 12 quote the name.
                'index', (SELECT ARRAY[relname::text, quote_ident(relname)] FROM pg_class WHERE oid = index)))
        THEN
            RETURN NULL;
        END IF;
    END IF;
    EXECUTE query INTO digest;
    RETURN digest;
END $$;

-- Compares index and bitmap scans with sequential ones. Derived queries may be ones that the
-- operator rejects or the planner cannot use, but each kind of scan that the index offers must run.
CREATE FUNCTION judge.compare_scans(queries text[], target regclass, derived bool)
RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    offered text[] := ARRAY(
        SELECT m FROM (VALUES ('indexscan', 'index_scan'), ('bitmapscan', 'bitmap_scan')) v (m, property)
        WHERE target IS NULL OR pg_index_has_property(target, property));
    used text[] := '{}';
    query text;
    method text;
    expected text;
    got text;
BEGIN
    -- Leave the planner no other index, and no reason to drop a null test.
    UPDATE pg_index SET indisvalid = false
    WHERE indexrelid <> target AND indrelid = (SELECT indrelid FROM pg_index WHERE indexrelid = target);
    UPDATE pg_attribute SET attnotnull = false
    WHERE attnotnull AND attnum > 0 AND attrelid >= 16384
      AND attrelid = (SELECT indrelid FROM pg_index WHERE indexrelid = target);

    FOREACH query IN ARRAY queries LOOP
        BEGIN
            expected := judge.answer(query, 'seqscan', NULL);
        EXCEPTION WHEN data_exception OR feature_not_supported OR undefined_function OR ambiguous_function THEN
            CONTINUE WHEN derived;
            RAISE;
        END;
        FOREACH method IN ARRAY offered LOOP
            got := judge.answer(query, method, target);
            CONTINUE WHEN got IS NULL;
            used := used || method;
            IF got <> expected THEN
                RETURN NEXT format('scans: %s of %s gives %s, not %s, for %s',
                                   method, coalesce(target::text, 'an index'), got, expected, left(query, 300));
            END IF;
        END LOOP;
    END LOOP;
    IF used = '{}' OR (derived AND NOT used @> offered) THEN
        RETURN NEXT format('plan: %s is not used by %s', coalesce(target::text, 'an index'), left(queries::text, 300));
    END IF;
    RAISE SQLSTATE 'JUNDO';
EXCEPTION
    WHEN SQLSTATE 'JUNDO' THEN RETURN;
    WHEN OTHERS THEN RETURN NEXT format('scans: %s: %s', coalesce(target::text, query), SQLERRM);
END $$;

CREATE FUNCTION judge.check_scans(rel regclass, methods text) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    i record;
    queries text[];
    has_rows bool;
BEGIN
    -- An index that can only order, as for nearest neighbours, has no exact answer to compare.
    FOR i IN SELECT * FROM judge.indexes WHERE heap = rel AND indisvalid AND amname LIKE methods AND EXISTS (
        SELECT FROM pg_opclass c JOIN pg_amop ON amopfamily = opcfamily
        WHERE c.oid = indclass[0] AND amoppurpose = 's')
    LOOP
        PERFORM judge.plan_only('seqscan');
        EXECUTE format('SELECT EXISTS (SELECT FROM ONLY %s WHERE (%s) AND num_nulls(%s) = 0)',
                       rel, i.predicate, pg_get_indexdef(i.index, 1, false)) INTO has_rows;
        queries := ARRAY(SELECT format('SELECT ctid FROM ONLY %s WHERE (%s) AND %s', rel, i.predicate, probe)
                         FROM judge.probes(i.index) probe);
        -- The planner cannot be kept from the core catalogs' other indexes.
        RETURN QUERY SELECT c FROM judge.compare_scans(queries, i.index, true) c
                     WHERE (has_rows AND rel::oid >= 16384) OR c NOT LIKE 'plan:%';
    END LOOP;
END $$;

CREATE FUNCTION judge.check_indexes(rel regclass) RETURNS SETOF text LANGUAGE sql AS $$
    SELECT judge.check_structure(index, amname) FROM judge.indexes WHERE heap = rel AND indisvalid
$$;

CREATE VIEW judge.columns AS
SELECT attrelid::regclass AS heap, string_agg(quote_ident(attname), ', ') AS insertable,
       max(quote_ident(attname)) FILTER (WHERE attidentity <> 'a') AS updatable
FROM pg_attribute WHERE attnum > 0 AND NOT attisdropped AND attgenerated = '' GROUP BY attrelid;

-- Inserts and updates that no constraint can object to, and that leave the contents the same.
CREATE FUNCTION judge.rewrite_rows(rel regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    c record;
BEGIN
    SELECT * INTO c FROM judge.columns JOIN pg_class ON oid = heap WHERE heap = rel AND relkind = 'r';
    SET LOCAL session_replication_role = replica;
    IF c.insertable IS NOT NULL THEN
        EXECUTE format($q$
            WITH gone AS (DELETE FROM ONLY %1$s WHERE ctid = ANY (ARRAY(
                              SELECT ctid FROM ONLY %1$s WHERE hashtid(ctid) & 3 = 0 LIMIT 100))
                          RETURNING %2$s)
            INSERT INTO %1$s (%2$s) OVERRIDING SYSTEM VALUE SELECT * FROM gone$q$, rel, c.insertable);
    END IF;
    IF c.updatable IS NOT NULL THEN
        EXECUTE format('UPDATE ONLY %1$s SET %2$s = %2$s WHERE ctid = ANY (ARRAY('
                       'SELECT ctid FROM ONLY %1$s WHERE hashtid(ctid) & 3 = 1 LIMIT 100))', rel, c.updatable);
    END IF;
END $$;

-- Inserts copies of rows until the free space is used up and the table grows, so that the freed
-- line pointers hold visible rows. Unique and exclusion constraints are switched off for that, and
-- a materialized view passes for a table: the caller must roll back.
CREATE FUNCTION judge.reuse_space(rel regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    size bigint := pg_relation_size(rel);
    columns text := (SELECT insertable FROM judge.columns WHERE heap = rel);
    copied bigint;
BEGIN
    SET LOCAL session_replication_role = replica;
    PERFORM judge.plan_only('seqscan');
    UPDATE pg_class SET relkind = 'r', relhasrules = false WHERE oid = rel AND relkind = 'm';
    -- With indcheckxmin, the planner would pass over an index whose row this has just changed.
    UPDATE pg_index SET indisunique = false, indisexclusion = false, indcheckxmin = false
    WHERE indrelid = rel;
    FOR round IN 0 .. 30 LOOP
        EXIT WHEN columns IS NULL OR copied = 0 OR pg_relation_size(rel) > size;
        EXECUTE format('INSERT INTO %1$s (%2$s) OVERRIDING SYSTEM VALUE '
                       'SELECT %2$s FROM ONLY %1$s ORDER BY hashtid(ctid) LIMIT %3$s',
                       rel, columns, (64 * 1.5 ^ round)::int);
        GET DIAGNOSTICS copied = ROW_COUNT;
    END LOOP;
END $$;
