install(FILES completion/trainbench.bash DESTINATION share/bash-completion/completions
        RENAME trainbench)
install(FILES completion/_trainbench DESTINATION share/zsh/site-functions)
install(DIRECTORY grafana modulefiles slurm systemd DESTINATION share/trainbench)
