// Installs the package.json in $DEPENDENCIES, with the arguments as npm's.
require('fs').writeFileSync('/dependencies/package.json', Buffer.from(process.env.DEPENDENCIES, 'base64'));
const args = [
  'install', '--omit=dev', '--no-audit', '--no-fund', '--no-package-lock', '--no-update-notifier', '--fetch-retries=0',
  ...process.argv.slice(1),
];
const npm = require('child_process').spawnSync('npm', args, { cwd: '/dependencies', stdio: 'inherit' });
if (npm.error) {
  console.error('cannot run npm:', npm.error.message);
}
process.exit(npm.status ?? 1);
