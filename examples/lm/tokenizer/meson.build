tokenizer_sources = files(
  '../json.cpp',
  'added_tokens.cpp',
  'folder.cpp',
  'nfc.cpp',
  'pipeline.cpp',
  'pre_tokenizer.cpp',
  'regex.cpp',
  'setting.cpp',
  'spelling.cpp',
  'tokenizer.cpp',
  'vocabulary.cpp',
  'vocabulary_files.cpp',
)
tokenizer_deps = [
  json_headers,
  dependency('libpcre2-8', version: '>=10.40'), # for \p{White_Space}
  dependency('libutf8proc'),
]
