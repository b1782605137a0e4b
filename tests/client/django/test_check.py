"""`check` judges the `django.tasks` tasks that are enqueued."""

import json

OLD = {
    "same": "def same(order)",
    "optional": "def optional(order)",
    "renamed": "def renamed(order)",
    "required": "def required(order)",
    "narrowed": "def narrowed(order)",
    "awaited": "def awaited(order)",
}
NEW = OLD | {
    "optional": "def optional(order, lang='de')",
    "renamed": "def other(order)",
    "required": "def required(order, lang)",
    "narrowed": "def narrowed()",
    "awaited": "async def awaited(order)",
}


def write(file, heads):
    file.write_text("from blog.jobs import task\n" + "".join(f"@task\n{head}: pass\n" for head in heads))


def test_it_lists_the_tasks_that_the_new_code_cannot_run(site, tmp_path):
    site.variables = {"PYTHONPATH": tmp_path, "PYTHONDONTWRITEBYTECODE": "1"}
    write(tmp_path / "mail.py", OLD.values())
    write(tmp_path / "moved.py", ["def job(order)"])
    script = f"import mail, moved; moved.job.enqueue(1)\nfor name in {list(OLD)}: vars(mail)[name].enqueue('hunter2')"
    assert site.manage("shell", "-c", script).returncode == 0
    assert site.manage("headrace", "check").returncode == 0

    write(tmp_path / "mail.py", NEW.values())
    (tmp_path / "moved.py").unlink()
    checked = site.manage("headrace", "check", "--json")
    assert checked.returncode == 1
    assert [group["why"] for group in json.loads(checked.stdout)["runs"]] == [
        "the task `mail.awaited` is now async",
        "the task `mail.narrowed` can't take its arguments: too many positional arguments",
        "the task `mail.required` can't take its arguments: missing a required argument: 'lang'",
        "there is no task `mail.renamed`",
        "there is no task `moved.job`",
    ]
