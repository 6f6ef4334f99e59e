"""Activations as exporters spell them, and the arithmetic that epilogues and formulas take in."""

import math


def clamp(g, x):
    limits = g.pick((0.0, 6.0), (-1.0, 1.0), (0.2, 1.5), (None, 0.7), (-0.4,))
    y = g.Relu(x) if g.chance(0.5) else g.Clip(x, *limits)
    if g.chance(0.25):
        return g.commuted(g.pick("Min", "Max"), y, g.about(g.pick(0, 0.5, 1)))
    return y


def function(g, x):
    ops = "Sigmoid Tanh Erf Elu Selu Softplus Softsign Abs Neg Sin Cos Identity".split()
    ops += ["HardSwish"] * (g.opset >= 14) + ["Mish"] * (g.opset >= 18) + ["Gelu"] * (g.opset >= 20)
    return g.op(g.pick(*ops), x)


def leaky(g, x):
    if g.chance(0.5):
        return g.PRelu(x, g.operand(x, along=1))
    return g.LeakyRelu(x, alpha=g.pick(0.01, 0.2, 0.0, 1.7, -0.6))


def silu(g, x):
    with g.aim("silu", "Unary"):
        inner = g.same_or_other(x)
        if g.chance(0.3):
            inner = g.commuted("Mul", inner, g.about(1.702))
        if g.chance(0.6):
            return g.commuted("Mul", x, g.Sigmoid(inner))
        return g.Div(x, g.commuted("Add", g.Exp(g.Neg(inner)), g.pick(1.0, 1.0, 1.0, 1.5)))


def hard_gate(g, x):
    if g.chance(0.3):
        gate = g.HardSigmoid(g.same_or_other(x), alpha=g.pick(0.2, 1 / 6, -0.4), beta=0.5)
        return g.commuted("Mul", x, gate) if g.chance(0.7) else gate
    gates = g.chance(0.6)
    with g.aim("hard swish" if gates else "hard sigmoid", "Unary"):
        shifted = g.commuted("Add", g.same_or_other(x), g.about(3))
        ramp = g.Clip(shifted, 0.5 if g.chance(0.1) else 0.0, 6.0)
        if g.chance(0.5):
            return g.product(ramp, g.about(1 / 6), *[x] * gates)
        return g.Div(g.product(ramp, *[x] * gates), g.about(6))


def gelu(g, x):
    exact = g.chance(0.5)
    with g.aim("gelu" if exact else "gelu with tanh", "Unary"):
        other, slope = g.same_or_other(x), 1.01 if g.chance(0.15) else 1
        if exact:
            curve = g.Erf(g.Div(other, g.about(math.sqrt(2) / slope)))
        else:
            cube = g.Pow(other, 3.0) if g.chance(0.5) else g.product(x, x, other)
            cubic = g.commuted("Add", x, g.product(cube, g.about(0.044715)))
            curve = g.Tanh(g.product(cubic, g.about(slope * math.sqrt(2 / math.pi))))
        return g.product(x, g.commuted("Add", curve, g.about(1)), g.about(0.5))


def mish(g, x):
    with g.aim("mish", "Unary"):
        inner = g.same_or_other(x)
        if g.chance(0.5):
            soft = g.Softplus(inner)
        else:
            soft = g.Log(g.commuted("Add", g.Exp(inner), g.pick(1.0, 1.0, 1.0, 2.0)))
        return g.commuted("Mul", x, g.Tanh(soft))


ACTIVATIONS = [clamp, clamp, function, leaky, silu, hard_gate, gelu, mish]


def activation(g, x):
    return g.pick(clamp, clamp, *ACTIVATIONS)(g, x)


def scale_and_shift(g, x, along=None):
    for op in g.pick(["Mul", "Add"], ["Mul", "Add"], ["Add", "Mul"], ["Sub", "Div"], ["Mul"]):
        if op == "Div":
            x = g.Div(x, g.operand(x, 0.1, g.pick(1.3, -1.3), along))
        else:
            x = g.commuted(op, x, g.operand(x, 0.3, float(op == "Mul"), along))
    return x


def arithmetic(g, x):
    """With a new operand, or with an earlier value, which then has two readers."""

    def broadcasts(y):
        pairs = zip(y.dims[::-1], x.dims[::-1], strict=False)
        return y.rank <= x.rank and all(a in (1, b) for a, b in pairs)

    other = g.earlier(broadcasts) if g.chance(0.6) else g.rounded(g.operand(x))
    return g.commuted(g.pick("Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"), x, other)


def formula(g, x):
    """A web of element-wise nodes, at times with more terms or inputs than one step holds."""
    values = [x]
    for _ in range(g.pick(2, 3, 5, 9, 24)):
        last = values[-1]
        if g.chance(0.3) or max(map(abs, last.range())) > 8:
            values.append(g.op(g.pick("Tanh", "Sigmoid", "Sin", "Softsign"), last))
        elif g.chance(0.15):
            values.append(g.Pow(g.Add(g.Abs(last), 0.5), g.pick(0.5, 1.0, 2.0, 3.0, -1.0, 1.5)))
        else:
            other = g.pick(*values) if g.chance(0.5) else g.operand(x)
            values.append(g.commuted(g.pick("Add", "Sub", "Mul", "Max"), last, other))
    return values[-1]


def select(g, x):
    condition = g.Greater(g.operand(x), 0.0)
    return g.Where(condition, *g.shuffled([x, g.operand(x)]))


BLOCKS = [*ACTIVATIONS, scale_and_shift, arithmetic, arithmetic, formula, select]
