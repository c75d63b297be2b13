echo "$FROM_LAUNCHER" >setup_ran.txt
