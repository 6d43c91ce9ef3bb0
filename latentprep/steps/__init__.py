"""The flow, one file for each step. A step is a plain function that reads and writes the store.

    scan -> probe[] -> caption steps -> plan -> encode[] -> layout -> assemble[]
         -> validate_schema[] -> check_collator[] -> publish                          [] = once for each batch

Every step can be run twice with the same result, so a scheduler may retry any of them.
"""
