"""The update rules in plain float64 NumPy, from their papers. Each yields the move that x loses."""

import numpy as np


def amsgrad(gradients, lr, beta1, beta2, eps):
    m = v = v_hat = 0
    for g in gradients:
        m = beta1 * m + (1 - beta1) * g
        v = beta2 * v + (1 - beta2) * g**2
        v_hat = np.maximum(v_hat, v)
        yield lr * m / np.sqrt(v_hat + eps)


def rmsprop(gradients, lr, beta, eps):
    return amsgrad(gradients, lr, 0, beta, eps)


def adagrad(gradients, lr, eps):
    seen = []
    for g in gradients:
        seen.append(g)
        yield lr * g / np.sqrt(sum(each**2 for each in seen) + eps)


def adagrad_norm(gradients, lr, beta, eps, delayed):
    seen = []
    for g in gradients:
        counted = seen if delayed else [*seen, g]
        yield lr / (beta + sum(each @ each for each in counted)) ** (1 / 2 + eps) * g
        seen.append(g)


def adagrad_delayed(gradients, lr, beta, eps):
    seen = []
    for g in gradients:
        yield lr / (beta + sum(each**2 for each in seen)) ** (1 / 2 + eps) * g
        seen.append(g)


def sgd(gradients, lr):
    return (lr * g for g in gradients)


def sgdm(gradients, lr, momentum):
    b = 0
    for g in gradients:
        b = momentum * b + g
        yield lr * b


def padam(gradients, lr, beta1, beta2, eps, partial):
    m = v = v_hat = 0
    for t, g in enumerate(gradients, 1):
        m = beta1 * m + (1 - beta1) * g
        v = beta2 * v + (1 - beta2) * g**2
        v_hat = np.maximum(v_hat, v)
        yield lr * np.sqrt(1 - beta2**t) / (1 - beta1**t) * m / (np.sqrt(v_hat) + eps) ** (2 * partial)


def yogi(gradients, lr, beta1, beta2, eps, v0):
    m, v = 0, v0
    for t, g in enumerate(gradients, 1):
        m = beta1 * m + (1 - beta1) * g
        v = v - (1 - beta2) * np.sign(v - g**2) * g**2
        yield lr * m / (1 - beta1**t) / (np.sqrt(v / (1 - beta2**t)) + eps)


def adabelief(gradients, lr, beta1, beta2, eps):
    m = s = 0
    for t, g in enumerate(gradients, 1):
        m = beta1 * m + (1 - beta1) * g
        s = beta2 * s + (1 - beta2) * (g - m) ** 2 + eps
        yield lr * m / (1 - beta1**t) / (np.sqrt(s / (1 - beta2**t)) + eps)


def lion(gradients, lr, beta1, beta2):
    m = 0
    for g in gradients:
        yield lr * np.sign(beta1 * m + (1 - beta1) * g)
        m = beta2 * m + (1 - beta2) * g


def signum(gradients, lr, momentum):
    m = 0
    for g in gradients:
        m = momentum * m + (1 - momentum) * g
        yield lr * np.sign(m)


def ademamix(gradients, lr, beta1, beta2, beta3, alpha, warmup_steps, eps):
    m1 = m2 = v = 0
    for t, g in enumerate(gradients, 1):
        share, start, end = t / warmup_steps, np.log(beta1), np.log(beta3)
        slow = np.exp(start * end / ((1 - share) * end + share * start)) if share < 1 else beta3
        m1 = beta1 * m1 + (1 - beta1) * g
        m2 = slow * m2 + (1 - slow) * g
        v = beta2 * v + (1 - beta2) * g**2
        mixed = m1 / (1 - beta1**t) + min(share * alpha, alpha) * m2
        yield lr * mixed / (np.sqrt(v / (1 - beta2**t)) + eps)


def adopt(gradients, lr, beta1, beta2, eps):
    m, v = 0, next(gradients) ** 2
    yield 0
    for t, g in enumerate(gradients, 1):
        m = beta1 * m + (1 - beta1) * np.clip(g / np.maximum(np.sqrt(v), eps), -(t**0.25), t**0.25)
        yield lr * m
        v = beta2 * v + (1 - beta2) * g**2


def mars(gradients, lr, beta1, beta2, gamma, eps, starts=(6, 10)):
    """`starts` are the places in g at which another tensor begins."""
    m = v = previous = 0
    for t, g in enumerate(gradients, 1):
        c, previous = g + gamma * beta1 / (1 - beta1) * (g - previous), g
        c = np.concatenate([part / max(np.linalg.norm(part), 1) for part in np.split(c, starts)])
        m = beta1 * m + (1 - beta1) * c
        v = beta2 * v + (1 - beta2) * c**2
        yield lr * m / (1 - beta1**t) / (np.sqrt(v / (1 - beta2**t)) + eps)


def soap(gradients, lr, beta1, beta2, eps, frequency):
    """For one matrix. The first gradient only sets the bases."""
    first, *rest = gradients
    left, right = (1 - beta2) * first @ first.T, (1 - beta2) * first.T @ first
    q_left, q_right = np.linalg.eigh(left)[1], np.linalg.eigh(right)[1]
    m = v = 0
    for t, g in enumerate(rest, 1):
        m = beta1 * m + (1 - beta1) * g
        v = beta2 * v + (1 - beta2) * (q_left.T @ g @ q_right) ** 2
        n = (q_left.T @ m @ q_right) / (1 - beta1**t) / (np.sqrt(v / (1 - beta2**t)) + eps)
        yield lr * q_left @ n @ q_right.T
        left = beta2 * left + (1 - beta2) * g @ g.T
        right = beta2 * right + (1 - beta2) * g.T @ g
        if t % frequency == 0:
            rows = np.argsort(-np.diag(q_left.T @ left @ q_left))
            columns = np.argsort(-np.diag(q_right.T @ right @ q_right))
            v = v[np.ix_(rows, columns)]
            q_left = np.linalg.qr(left @ q_left[:, rows])[0]
            q_right = np.linalg.qr(right @ q_right[:, columns])[0]
