"""Result tables, their printed and written forms, figures and HTML."""
