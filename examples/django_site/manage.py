"""A newsletter: it welcomes subscribers by mail, and shows an issue's progress as it goes out.

export DATABASE_URL=postgresql://localhost/newsletter
python manage.py migrate
python manage.py headrace dev
python manage.py runserver
"""

import os
import sys

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "mysite.settings")
    execute_from_command_line(sys.argv)
