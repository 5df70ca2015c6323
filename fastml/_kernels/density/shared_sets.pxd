# Disjoint sets that many threads join at once, as a forest of parents. A parent is never above its child, so no race
# can make a cycle, and a set's root is its least member.
# See Anderson and Woll (1991), "Wait-free parallel algorithms for the union-find problem".

cdef extern from * nogil:
    enum: RELAXED "__ATOMIC_RELAXED"
    Py_ssize_t shared_get "__atomic_load_n"(Py_ssize_t* place, int order)
    void shared_set "__atomic_store_n"(Py_ssize_t* place, Py_ssize_t value, int order)
    bint compare_and_swap "__sync_bool_compare_and_swap"(Py_ssize_t* place, Py_ssize_t old, Py_ssize_t new)


cdef inline Py_ssize_t shared_root(Py_ssize_t* parents, Py_ssize_t i) noexcept nogil:
    """With path halving. It may be out of date when it returns, but two members with one root share a set for good."""
    cdef Py_ssize_t parent, grandparent
    while True:
        parent = shared_get(parents + i, RELAXED)
        grandparent = shared_get(parents + parent, RELAXED)
        if grandparent == parent:
            return parent
        shared_set(parents + i, grandparent, RELAXED)
        i = grandparent


cdef inline void unite(Py_ssize_t* parents, Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    while True:
        a = shared_root(parents, a)
        b = shared_root(parents, b)
        if a == b or compare_and_swap(parents + max(a, b), max(a, b), min(a, b)):
            return
