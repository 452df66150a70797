# WikiText-2 (Merity et al., 2016), as in version 2 of lm-eval's task.
version: 1
data: {hub: EleutherAI/wikitext_document_level, config: wikitext-2-raw-v1, split: test}
chat: false
document: >-
  {{ page | replace("s '", "s'") | regex_replace("/' [0-9]/", "/'[0-9]/")
  | replace(' @-@ ', '-') | replace(' @,@ ', ',') | replace(' @.@ ', '.')
  | replace(' : ', ': ') | replace(' ; ', '; ') | replace(' . ', '. ')
  | replace(' ! ', '! ') | replace(' ? ', '? ') | replace(' , ', ', ')
  | regex_replace('\\(\\s*([^)]*?)\\s*\\)', '(\\1)')
  | regex_replace('\\[\\s*([^]]*?)\\s*\\]', '[\\1]')
  | regex_replace('\\{\\s*([^}]*?)\\s*\\}', '{\\1}')
  | regex_replace('"\\s*([^"]*?)\\s*"', '"\\1"')
  | regex_replace("'\\s*([^']*?)\\s*'", "'\\1'")
  | replace('= = = =', '====') | replace('= = =', '===') | replace('= =', '==')
  | replace(' ° ', '°') | replace(' \n', '\n') | replace('\n ', '\n') | replace(' N ', ' 1 ') | replace(" 's", "'s") }}
scorers:
  - {name: word_perplexity, counted_in: page}
  - {name: byte_perplexity, counted_in: page}
  - {name: bits_per_byte, counted_in: page}
