"""The same programs as async flows: each construct is spelled as it would be in plain Python."""

import asyncio

import headrace as hr
from tests.simulation.programs import ACTIONS, CAUGHT, Boom, app, build, is_odd, mix, spread


@app.flow
async def awaited(rounds, x, salt):
    value = await run(rounds[0], [x], salt)
    return awaited.to(rounds[1:], value, salt) if len(rounds) > 1 else value


@app.flow
async def spliced(expression, env, salt):
    return await run(expression, env, salt)


async def run(expression, env, salt):
    async def sub(inner, *bound, salt=salt):
        return await run(inner, [*env, *bound], salt)

    match expression:
        case ("var", position):
            return env[position]
        case ("call", "cached", _, mood, argument):
            return await ACTIONS["cached"](0, 0, mood, await sub(argument))
        case ("call", action, tag, mood, argument):
            value = await ACTIONS[action](tag, salt, mood, await sub(argument))
            return value[0] if action == "bulky" else value
        case ("all", parts):
            return mix(*await together([sub(part) for part in parts]))
        case ("let", first, then):
            value = await sub(first)
            return mix(value, await sub(then, value))
        case ("after", first, then):
            return mix(await sub(first), await sub(then))
        case ("branch", condition, then, otherwise):
            return await sub(then if is_odd(await sub(condition)) else otherwise)
        case ("catch", catches, body, handler):
            return await hr.catch(lambda: sub(body), lambda _: sub(handler), errors=CAUGHT if catches else KeyError)
        case ("each", source, width, concurrency, leg):
            items = spread(mix(await sub(source), salt), width)
            return mix(await hr.each(items, lambda item: sub(leg, item, salt=item), concurrency=concurrency))
        case ("sleep", seconds):
            await asyncio.sleep(seconds)
            return mix()
        case ("try", first, doomed, handler):
            try:
                await sub(first)
                await sub(doomed)
            except (Boom, TimeoutError) as error:
                if not isinstance(error, Boom) and error.failure.code not in CAUGHT:
                    raise
            return await sub(handler)
        case ("finally", tag, body):
            try:
                return await sub(body)
            finally:
                await ACTIONS["plain"](tag, salt, "fine", 0)
        case ("timeout", seconds, impatient, then):
            try:
                async with asyncio.timeout(seconds):
                    await hr.catch(lambda: sub(impatient), lambda _: 0, errors=CAUGHT)
                    await asyncio.Event().wait()
            except TimeoutError as error:
                if isinstance(error, hr.NodeFailed):
                    raise
            return await sub(then)
        case ("async", inner):
            return await spliced(inner, env, salt)
        case ("planned", inner):
            return await hr.value(build(inner, env, salt))
        case ("first", tag, arms):
            name, value = await hr.first(**{f"arm{at}": lambda arm=arm: sub(arm) for at, arm in enumerate(arms)})
            await ACTIONS["plain"](tag, salt, "fine", mix(name, value))
            return mix()
    return await hr.value(build(expression, env, salt))


async def together(coroutines):
    """Two are gathered, which leaves one running if the other fails. More are a task group, which cancels them."""
    if len(coroutines) == 2:
        return await asyncio.gather(*coroutines)
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in coroutines]
    except BaseExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]
