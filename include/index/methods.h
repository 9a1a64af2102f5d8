/* What each access method gives to index.c. For use within index/ only. */
#ifndef INDEX_METHODS_H
#define INDEX_METHODS_H

#include "index/index.h"

MUST_USE Status btree_clean(const IndexPass *pass, IndexCounts *counts);
MUST_USE Status hash_clean(const IndexPass *pass, IndexCounts *counts);
MUST_USE Status gist_clean(const IndexPass *pass, IndexCounts *counts);
MUST_USE Status spgist_clean(const IndexPass *pass, IndexCounts *counts);
MUST_USE Status gin_clean(const IndexPass *pass, IndexCounts *counts);
MUST_USE Status brin_clean(const IndexPass *pass, IndexCounts *counts);
MUST_USE Status bloom_clean(const IndexPass *pass, IndexCounts *counts);

#endif
