import { realpathSync } from 'node:fs';
import { createRequire } from 'node:module';

// The recommended rules are read from eslint itself, so that the project needs no package.json.
const { builtinRules } = createRequire(realpathSync(process.argv[1]))('eslint/use-at-your-own-risk');
const recommended = [...builtinRules].filter(([, rule]) => rule.meta.docs.recommended).map(([name]) => [name, 'error']);

export default [
  { rules: { ...Object.fromEntries(recommended), curly: 'error', 'one-var': ['error', 'never'] } },
  {
    files: ['**/*.js'],
    languageOptions: { sourceType: 'commonjs', globals: { Buffer: 'readonly', console: 'readonly', process: 'readonly' } },
  },
];
