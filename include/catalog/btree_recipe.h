/* Reading how B-trees are laid out. */
#ifndef CATALOG_BTREE_RECIPE_H
#define CATALOG_BTREE_RECIPE_H

#include "catalog/catalog.h"
#include "format/btree_recipe.h"

/*
 * Fills recipes[i] for each of these ascending OIDs of B-trees, in one scan of pg_index and one of
 * pg_attribute. Both are read from disk, so whatever changes them must have been flushed.
 */
MUST_USE Status catalog_btree_recipes(const Cluster *cluster, const Transactions *transactions,
                                      const Database *database, const Oid *oids, size_t count,
                                      BtreeRecipe *recipes);

#endif
