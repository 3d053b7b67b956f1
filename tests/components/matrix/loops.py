"""What each row of docs/reference/matrix-operations.md must give, worked out with loops over Python lists.

An entry gives the form's value, or a dict of the names that it changes, with "value" for its value.
"""

import math

ALPHA, BETA, POWER = 0.7, -1.3, 2.5
N, K, D = 4, 5, 6  # M is N by D, and L is N by K


def grid(element, rows=N, columns=D):
    return [[element(r, c) for c in range(columns)] for r in range(rows)]


def each(function, *matrices):
    return grid(lambda r, c: function(*(m[r][c] for m in matrices)), len(matrices[0]), len(matrices[0][0]))


def transposed(a):
    return grid(lambda r, c: a[c][r], len(a[0]), len(a))


def product(a, b):
    return grid(lambda r, c: sum(a[r][k] * b[k][c] for k in range(len(b))), len(a), len(b[0]))


def blend(old, new, beta=BETA):
    return each(lambda m, x: beta * m + ALPHA * x, old, new)


def total(a):
    return sum(x for row in a for x in row)


def mirrored(q):
    return grid(lambda r, c: q[max(r, c)][min(r, c)], N, N)


def cholesky(q):
    factor = grid(lambda r, c: 0.0, N, N)
    for r in range(N):
        for c in range(r + 1):
            rest = q[r][c] - sum(factor[r][k] * factor[c][k] for k in range(c))
            factor[r][c] = math.sqrt(rest) if r == c else rest / factor[c][c]
    return factor


def inverse(a):
    work = [[*row, *(float(r == c) for c in range(N))] for r, row in enumerate(a)]
    for pivot in range(N):
        work[pivot] = [x / work[pivot][pivot] for x in work[pivot]]
        for r in set(range(N)) - {pivot}:
            work[r] = [x - work[r][pivot] * y for x, y in zip(work[r], work[pivot], strict=True)]
    return [row[N:] for row in work]


def at_places(start, places):
    """`start` with each (row, column, amount) added."""
    return grid(lambda r, c: start[r][c] + sum(x for i, j, x in places if (i, j) == (r, c)))


def indexing(e):
    m, a, rows, cols = e.M, e.A, e.rows, e.cols
    by_row = grid(lambda r, c: a[rows[r]][c] if rows[r] >= 0 else 0)
    by_col = grid(lambda r, c: a[r][cols[c]] if cols[c] >= 0 else 0)
    viewed = [e.B[2], [0] * D, e.C[0], e.B[0]]
    return {
        "CopyRows": {"M": by_row},
        "CopyCols": {"M": by_col},
        "AddRows": {"M": blend(m, by_row, 1)},
        "AddCols": {"M": each(lambda x, y: x + y, m, by_col)},
        "MulRows": {"M": grid(lambda r, c: m[r][c] * (a[rows[r]][c] if rows[r] >= 0 else 1))},
        "AddToRows": {"A": blend(a, grid(lambda r, c: sum(m[k][c] for k in range(N) if rows[k] == r)), 1)},
        "CopyRows from pointers": {"M": viewed},
        "AddRows from pointers": {"M": blend(m, viewed, 1)},
        "CopyToRows": {"B": [m[3], e.B[1], m[0], e.B[3]], "C": [m[2], *e.C[1:]]},
        "AddToRows to pointers": {
            "B": blend(e.B, [m[3], [0] * D, m[0], [0] * D], 1),
            "C": blend(e.C, [m[2], *[[0] * D] * 3], 1),
        },
        "SumColumnRanges": {"M": grid(lambda r, c: sum(a[r][k] for k in range(*e.col_spans[c])))},
        "AddRowRanges": {"M": grid(lambda r, c: m[r][c] + sum(a[k][c] for k in range(*e.row_spans[r])))},
        "CopyRangeFromMatClamped": {"M": [a[0], a[0], a[1], a[1]]},
        "AddToElements": {"M": at_places(m, [(r, e.picks[r], ALPHA) for r in range(N)])},
        "AddElements": {"M": at_places(m, [(e.i[k], e.j[k], ALPHA * e.u[k]) for k in range(N)])},
        "Lookup": [m[e.i[k]][e.j[k]] for k in range(N)],
    }


def copies(e):
    return {
        "CopyFromMat": {"M": e.A},
        "CopyFromMat from the host": {"M": e.host},
        "CopyToMat": e.M,
        "CopyFromGeneralMat": {"M": grid(lambda r, c: r * D + c)},
        "CopyFromGeneralMat from sparse": {"M": e.A},
        "CopyFromSp": {"Q": mirrored(triangle(e))},
        "CopyFromTp": {"Q": triangle(e)},
        "CopyFromBlock": {"R": block_diagonal(e)},
        "CopyRowsFromVec": {"M": [e.v] * N, "A": grid(lambda r, c: e.flat[r * D + c])},
        "CopyColsFromVec": {"M": grid(lambda r, c: e.u[r]), "A": grid(lambda r, c: e.flat[c * N + r])},
        "CopyColFromVec": {"M": grid(lambda r, c: e.u[r] if c == 2 else e.M[r][c])},
        "CopyLowerToUpper": {"Q": mirrored(e.Q)},
        "CopyUpperToLower": {"Q": mirrored(transposed(e.Q))},
        "SetZero": {"M": grid(lambda r, c: 0)},
        "Set": {"M": grid(lambda r, c: ALPHA)},
        "SetZeroAboveDiag": {"M": grid(lambda r, c: e.M[r][c] * (c <= r))},
        "CuMatrix": grid(lambda r, c: 0, 2, 3),
        "Resize with kCopyData": [[*row, 0] for row in e.M[:3]],
        "CuMatrix as a copy": e.A,
        "Transpose of a matrix": transposed(e.M),
        "Swap": {"M": e.L, "L": e.M},
        "Read": [[1, 2], [3, 4.5]],
    }


def triangle(e):
    values = iter(e.lower)
    return grid(lambda r, c: next(values) if c <= r else 0, N, N)


def block_diagonal(e):
    first, second = e.blocks
    return [row + [0] * len(second[0]) for row in first] + [[0] * len(first[0]) + row for row in second]


def elementwise(e):
    m, a, b, p = e.M, e.A, e.B, e.P
    slopes = grid(lambda r, c: e.v[c] if a[r][c] >= 0 else e.w[c])
    return {
        "Add": {"M": each(lambda x: x + ALPHA, m)},
        "AddToDiag": {"M": grid(lambda r, c: m[r][c] + ALPHA * (r == c))},
        "Scale": {"M": each(lambda x: x * ALPHA, m)},
        "MulElements": {"M": each(lambda x, y: x * y, m, a)},
        "DivElements": {"M": each(lambda x, y: x / y, m, p)},
        "InvertElements": {"P": each(lambda x: 1 / x, p)},
        "Max with a matrix": each(max, m, a),
        "Min with a matrix": each(min, m, a),
        "MulColsVec": {"M": grid(lambda r, c: m[r][c] * e.v[c])},
        "MulRowsVec": {"M": grid(lambda r, c: m[r][c] * e.u[r])},
        "DivRowsVec": {"M": grid(lambda r, c: m[r][c] / e.u[r])},
        "MulRowsGroupMat": {"M": grid(lambda r, c: m[r][c] * e.G[r][c // 3])},
        "SetMatMatDivMat": each(lambda x, y, z: x * y / z if z else x, a, b, e.C),
        "EqualElementMask": each(lambda x, y: float(x == y), a, e.C),
        "Sigmoid": each(lambda x: 1 / (1 + math.exp(-x)), a),
        "Tanh": each(math.tanh, a),
        "Heaviside": each(lambda x: float(x > 0), a),
        "Exp": each(math.exp, a),
        "ExpLimited": each(lambda x: math.exp(min(max(x, -1), 0.5)), a),
        "ExpSpecial": each(lambda x: math.exp(x) if x < 0 else x + 1, a),
        "Log": each(math.log, p),
        "Pow": each(lambda x: x**POWER, p),
        "PowAbs": (each(lambda x: abs(x) ** POWER, a), each(lambda x: math.copysign(abs(x) ** POWER, x), a)),
        "Floor": each(lambda x: max(x, ALPHA), a),
        "Ceiling": each(lambda x: min(x, ALPHA), a),
        "SoftHinge": each(lambda x: math.log(1 + math.exp(x)), a),
        "ParametricRelu": each(lambda x, slope: x * slope, a, slopes),
        "DiffParametricRelu": each(lambda dy, slope: dy * slope, b, slopes),
        "DiffSigmoid": each(lambda y, dy: dy * y * (1 - y), p, b),
        "DiffTanh": each(lambda y, dy: dy * (1 - y**2), p, b),
    }


def rows_and_groups(e):
    a, b, p = e.A, e.B, e.P
    softmax = grid(lambda r, c: math.exp(a[r][c]) / sum(map(math.exp, a[r])))
    norms = grid(lambda r, g: sum(abs(x) ** POWER for x in a[r][3 * g : 3 * g + 3]) ** (1 / POWER), N, 2)
    maxima = grid(lambda r, g: max(a[r][3 * g : 3 * g + 3]), N, 2)
    places = [(e.i[k], e.j[k], e.u[k]) for k in range(N)]

    def norm_slope(r, c):
        return a[r][c] and math.copysign((abs(a[r][c]) / norms[r][c // 3]) ** (POWER - 1), a[r][c])

    return {
        "SoftMaxPerRow": softmax,
        "LogSoftMaxPerRow": each(math.log, softmax),
        "GroupPnorm": norms,
        "GroupMax": maxima,
        "DiffSoftmaxPerRow": grid(
            lambda r, c: sum(b[r][k] * p[r][k] * ((k == c) - p[r][c]) for k in range(D))
        ),
        "DiffLogSoftmaxPerRow": grid(lambda r, c: sum(b[r][k] * ((k == c) - p[r][c]) for k in range(D))),
        "DiffGroupPnorm": grid(lambda r, c: e.H[r][c // 3] * norm_slope(r, c)),
        "GroupMaxDeriv": grid(lambda r, c: float(a[r][c] == maxima[r][c // 3])),
        "DiffXent": (grid(lambda r, c: p[r][c] - (c == e.j[r])), [math.log(p[r][e.j[r]]) for r in range(N)]),
        "CompObjfAndDeriv": {
            "value": (sum(weight * math.log(p[r][c]) for r, c, weight in places), sum(e.u)),
            "M": at_places(e.M, [(r, c, weight / p[r][c]) for r, c, weight in places]),
        },
    }


def products(e):
    m, a, both = e.M, e.A, product(e.L, e.R)
    gram = blend(e.Q, product(a, transposed(a)))
    return {
        "AddMat": {"M": blend(m, a, 1)},
        "AddMatBlocks": {
            "G": blend(e.G, grid(lambda r, c: sum(a[r][c::2]), N, 2), 1),
            "M": blend(m, grid(lambda r, c: e.H[r][c % 2]), 1),
        },
        "AddVecToRows": {"M": blend(m, [e.v] * N)},
        "AddVecToCols": {"M": blend(m, grid(lambda r, c: e.u[r]))},
        "AddVecVec": {"M": blend(m, grid(lambda r, c: e.u[r] * e.v[c]), 1)},
        "AddDiagVecMat": {"M": blend(m, grid(lambda r, c: e.u[r] * a[r][c]))},
        "AddMatDiagVec": {"M": blend(m, grid(lambda r, c: e.v[c] * a[r][c]))},
        "AddMatMatElements": {"M": blend(m, each(lambda x, y: x * y, a, e.B))},
        "AddMatMat": {"M": blend(m, both)},
        "AddMatMatBatched": {"M": blend(m, both), "A": blend(a, both)},
        "AddMatBlock": {"M": blend(m, product(e.L, block_diagonal(e)))},
        "AddSpMat": {"M": blend(m, product(mirrored(triangle(e)), a))},
        "AddMatSp": {"M": blend(m, transposed(product(transposed(a), mirrored(triangle(e)))))},
        "AddTpMat": {"M": blend(m, product(triangle(e), a))},
        "AddMatTp": {"M": blend(m, transposed(product(transposed(a), triangle(e))))},
        "AddSmat": {"M": blend(m, a, 1)},
        "AddSmatMat": {"M": blend(m, both)},
        "AddMatSmat": {"M": blend(m, both)},
        "SymAddMat2": {"Q": grid(lambda r, c: (gram if c <= r else e.Q)[r][c], N, N)},
        "Cholesky": (cholesky(e.Q), inverse(cholesky(e.Q))),
        "SymInvertPosDef": inverse(mirrored(e.Q)),
    }


def summaries(e):
    m, trace = e.M, sum(product(e.M, transposed(e.A))[k][k] for k in range(N))
    return {
        "Sum": total(m),
        "Max": max(map(max, m)),
        "Min": min(map(min, m)),
        "FindRowMaxId": [row.index(max(row)) for row in e.A],
        "Trace": sum(m[k][k] for k in range(N)),
        "TraceMatMat": trace,
        "TraceMatSmat": trace,
        "FrobeniusNorm": math.sqrt(total(each(lambda x: x * x, m))),
        "IsUnit": (False, True),
        "ApproxEqual": (False, True),
        "AssertEqual": {},
        "NumRows": (N, D),
        "Stride": D + 2,  # M is a view of wider rows
        "SizeInBytes": N * (D + 2) * 4,
        "SameDim": True,
        "SameDimAndStride": False,
        "operator()": m[1][2],
        "Compatible": (True, False),
        "Broadcastable": (True, False),
        "IsWhole": (True, False),
        "NumElements": 2 * 3 * 4,
    }


def views(e):
    t = e.T
    return {
        "Row": e.M[1],
        "RowRange": e.M[1:3],
        "ColRange": [row[2:5] for row in e.M],
        "Range": [row[2:5] for row in e.M[1:3]],
        "CuSubMatrix from a pointer": grid(lambda r, c: e.flat[7 * r + c], 3, 4),
        "Unsqueeze": [[row] for row in e.A],
        "Squeeze": [plane[0] for plane in t],
        "Transpose": [grid(lambda r, c, k=k: t[c][r][k], 3, 2) for k in range(4)],
        "Slice": [[row[1:3] for row in plane] for plane in t],
        "Slice with a step": [[[row[2], row[0]] for row in plane] for plane in t],
        "Select": [plane[1] for plane in t],
    }


def expectations(e):
    groups = (indexing, copies, elementwise, rows_and_groups, products, summaries, views)
    return {name: expected for group in groups for name, expected in group(e).items()}
