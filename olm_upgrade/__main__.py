from olm_upgrade.cli import main

main()
